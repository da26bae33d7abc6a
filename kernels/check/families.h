// Each family of ops adds its cases to the table, from a file of its own.
#pragma once

#include <vector>

#include "kernels/check/check.h"

namespace sluice {

void AddRowChecks(std::vector<KernelCheck>& checks);
void AddLinearChecks(std::vector<KernelCheck>& checks);
void AddAttentionChecks(std::vector<KernelCheck>& checks);
void AddDeltaNetChecks(std::vector<KernelCheck>& checks);
void AddStateSpaceChecks(std::vector<KernelCheck>& checks);
void AddLatentChecks(std::vector<KernelCheck>& checks);
void AddGroupedLinearChecks(std::vector<KernelCheck>& checks);
void AddResidualChecks(std::vector<KernelCheck>& checks);
void AddRouteChecks(std::vector<KernelCheck>& checks);
void AddPlaceChecks(std::vector<KernelCheck>& checks);
void AddExpertsChecks(std::vector<KernelCheck>& checks);
void AddSampleChecks(std::vector<KernelCheck>& checks);
void AddVisionChecks(std::vector<KernelCheck>& checks);

}  // namespace sluice
