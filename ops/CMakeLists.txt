octile_layer(ops compiler)
