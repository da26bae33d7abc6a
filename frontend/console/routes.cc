#include "frontend/console/routes.h"

#include <fmt/core.h>

#include <algorithm>

#include "frontend/api_error.h"
#include "frontend/console/files.h"

namespace sluice::frontend::console {
namespace {

// The page never turns text into markup. Should it ever try, the browser refuses (Trusted Types),
// and it would neither run a script nor fetch anything that is not this server's.
constexpr const char* kPolicy =
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'";

std::string_view ContentType(std::string_view name) {
  if (name.ends_with(".js")) return "text/javascript; charset=utf-8";
  if (name.ends_with(".css")) return "text/css; charset=utf-8";
  return name.ends_with(".svg") ? "image/svg+xml" : "text/html; charset=utf-8";
}

std::unique_ptr<http::Work> SendFile(const Call& call, std::string_view name) {
  const std::span<const File> files = Files();
  const auto file = std::ranges::find(files, name, &File::name);
  if (file == files.end()) {
    throw ApiError(404, "unknown_url",
                   fmt::format("there is no {}; the console is at /", call.request.path));
  }
  call.responder.Send({.body = std::string(file->text),
                       .headers = {{"Content-Security-Policy", kPolicy},
                                   {"X-Content-Type-Options", "nosniff"},
                                   {"Referrer-Policy", "same-origin"},
                                   // So that an upgrade never mixes old scripts with new.
                                   {"Cache-Control", "no-cache"}},
                       .content_type = ContentType(name)});
  return nullptr;
}

}  // namespace

std::unique_ptr<http::Work> Page(const Call& call) { return SendFile(call, "index.html"); }

std::unique_ptr<http::Work> PagePart(const Call& call) { return SendFile(call, call.argument); }

}  // namespace sluice::frontend::console
