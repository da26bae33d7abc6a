#pragma once

#include "frontend/http/exchange.h"
#include "proto/control.pb.h"

// Who may call the server: the holders of a key, and the web pages of the listed origins.
namespace sluice::frontend {

// Throws a 403 if a browser sent the request for a page that may not call this server.
void RequireAllowedPage(const proto::FrontendOptions& options, const http::Request& request);

// Throws a 401 if the server has keys and the request carries none of them.
void RequireKey(const proto::FrontendOptions& options, const http::Request& request);

// Whether a browser is asking if it may send a request. It sends no key with the question.
bool IsPreflight(const http::Request& request);

// What lets a page of a listed origin read the reply, or grants its preflight.
http::Headers CorsHeaders(const proto::FrontendOptions& options, const http::Request& request);

}  // namespace sluice::frontend
