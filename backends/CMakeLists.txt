npurt_layer(backends USES fusion)
