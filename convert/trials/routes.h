// Makes a model take the paths that its trial inputs would leave out. A route is one choice of a branch at
// each If. A model and its quantized form have the same routes.
#pragma once

#include <set>

#include "graph/graph.h"

namespace npurt {

// The model as it is, which only real inputs may run: a Loop might never end on others.
inline constexpr int kUnchangedRoute = -2;
// Each If follows its condition. On this route and those from 0, a Loop whose end depends on the inputs'
// elements makes between one and a few trips.
inline constexpr int kBoundedRoute = -1;

// The routes from 0 up to this number together take every branch. It is 0 without an If or a Loop.
int route_count(const Graph& graph);

// An If that the route decides gives way to the chosen branch's nodes. The graph's values keep their ids.
// `entered` gets the subgraphs of `graph` that the route keeps.
Graph on_route(Graph graph, int route, std::set<const Graph*>* entered = nullptr);

}  // namespace npurt
