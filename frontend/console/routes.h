#pragma once

#include <memory>

#include "frontend/service.h"

namespace sluice::frontend::console {

// GET /
std::unique_ptr<http::Work> Page(const Call& call);

// GET /console/{name}: the page's scripts, styles and icon.
std::unique_ptr<http::Work> PagePart(const Call& call);

}  // namespace sluice::frontend::console
