npurt_layer(fusion USES graph)
