set_source_files_properties(ops/op_list.cc PROPERTIES COMPILE_DEFINITIONS "${NPURT_OPS_DEFINITION}")
npurt_layer(graph USES formats LINKS Eigen3::Eigen COLD compose JOINED sizes)
