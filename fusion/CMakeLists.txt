npurt_layer(fusion USES graph COLD dvm placement rewrites segments JOINED rewrites/fold rewrites/recognise)
