npurt_layer(fusion USES graph COLD placement rewrites JOINED rewrites/fold rewrites/recognise)
