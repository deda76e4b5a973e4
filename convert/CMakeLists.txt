npurt_layer(convert USES runtime JOINED calibration trials weights)
