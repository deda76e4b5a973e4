npurt_layer(fusion USES graph COLD placement rewrites segments JOINED rewrites/fold rewrites/recognise)
