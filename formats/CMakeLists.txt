npurt_layer(formats USES base)
