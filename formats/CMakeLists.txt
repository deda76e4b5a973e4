npurt_layer(formats USES base JOINED copy quantized)
