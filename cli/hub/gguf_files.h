// Which of a repository's GGUF files a name such as OWNER/NAME:Q4_K_M stands for.
#pragma once

#include <set>
#include <string>
#include <vector>

namespace sluice {

// The parts of the model that is the `quantisation`, in order, or none. The name matches in any
// case, between separators, and may be a whole file's. With no name it is Q4_K_M, or else Q8_0, or
// else the first.
std::vector<std::string> SelectGgufFiles(const std::set<std::string>& files,
                                         const std::string& quantisation);

// The models among `files`, for a message.
std::string ListGgufModels(const std::set<std::string>& files);

}  // namespace sluice
