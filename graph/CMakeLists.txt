npurt_layer(graph USES formats LINKS Eigen3::Eigen)
