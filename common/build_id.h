#pragma once

namespace sluice {

// The version and a hash of the sources, such as "0.1.0+3fa9c1d20b47". Processes and modules work
// together only if theirs are equal.
const char* BuildId();

}  // namespace sluice
