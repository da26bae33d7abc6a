#pragma once

namespace sluice {

// The bytes a second that `threads` threads (0: one for each core) can read from main memory: the
// best pass of several patterns over a buffer of 2 GiB, or less if memory is short. Takes a few
// seconds at most.
double MeasureReadBandwidth(int threads);

}  // namespace sluice
