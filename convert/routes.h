// Makes a model take the paths that its trial inputs would leave out. A route is one choice of a branch at
// each If. A model and its quantized form have the same routes.
#pragma once

#include "graph/graph.h"

namespace npurt {

// The model as it is, which only real inputs may run: a Loop might never end on others.
inline constexpr int kUnchangedRoute = -2;
// Each If follows its condition. On this route and those from 0, each Loop makes between one and a few trips.
inline constexpr int kBoundedRoute = -1;

// The routes from 0 up to this number together take every branch. It is 0 without an If or a Loop.
int route_count(const Graph& graph);

// An If that the route decides has the chosen branch on both sides.
Graph on_route(Graph graph, int route);

}  // namespace npurt
