#pragma once

namespace sluice {

// Whether the CPU has AMX's products of BF16, and the system lets this process use them, which it
// asks for. Call it before any thread sets a small stack for signals.
bool MayUseAmx();

}  // namespace sluice
