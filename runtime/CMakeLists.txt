npurt_layer(runtime USES backends importers)
