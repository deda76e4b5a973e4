npurt_layer(fusion USES graph)
npurt_cold(arrange_for_device.cc half_products.cc magnitude_bounds.cc narrow_buffers.cc widen_halves.cc)
