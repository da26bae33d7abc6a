// Seeded routing traces, and the hit rates that plain LRU and the offline optimum have on them.
#pragma once

#include <vector>

namespace sluice {

// What one layer chose in one step: [tokens][top_k].
struct Routing {
  int layer = 0;
  std::vector<int> experts;
};

struct TraceShape {
  int layers = 4;
  int experts = 256;
  int top_k = 8;
  int slots = layers * experts / 4;
  int steps = 2000;
  int batch = 1;
  bool changes_halfway = false;  // The routers are drawn anew.
  float repeats = 0;             // The chance that a token keeps each expert of the one before.
  int prompt = 0;                // The tokens of one more step, halfway.
};

// A router's rows have log-normal lengths (sigma 0.6) and its inputs are isotropic.
std::vector<Routing> MakeTrace(const TraceShape& shape);

// A use is an expert that a layer needs in a step, for however many tokens. Like PlaceOp, both
// start empty, never evict what the layer needs, and admit every miss for which there is then room.
double LruHitRate(const TraceShape& shape, const std::vector<Routing>& trace);
// Belady's: it evicts the expert whose next use is furthest away.
double OptimalHitRate(const TraceShape& shape, const std::vector<Routing>& trace);

}  // namespace sluice
