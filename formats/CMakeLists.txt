npurt_layer(formats USES base LINKS Eigen3::Eigen)
