npurt_layer(fusion USES graph COLD placement rewrites)
