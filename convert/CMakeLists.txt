npurt_layer(convert USES runtime)
