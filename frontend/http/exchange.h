#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

// All that the rest of the frontend sees of HTTP. Every call is made on the server's one thread.
namespace sluice::frontend::http {

struct Limits {
  uint64_t max_body_bytes = 0;
  // For a request's whole header, between the pieces of its body, and for a stalled reader.
  std::chrono::milliseconds idle_timeout{};
  // Between comments on an event stream that has nothing to send.
  std::chrono::milliseconds keep_alive_interval{};
};

using Headers = std::vector<std::pair<std::string, std::string>>;

struct Request {
  // The first header of this name, which is given in lower case.
  std::optional<std::string_view> Header(std::string_view name) const {
    for (const auto& [other, value] : headers) {
      if (other == name) return value;
    }
    return std::nullopt;
  }

  std::string method;
  std::string path;        // Percent-decoded, without the query.
  std::string media_type;  // Content-Type in lower case, without its parameters.
  Headers headers;         // Their names are in lower case.
  std::string body;
};

struct Response {
  int status = 200;
  std::string json;
  Headers headers;
};

// Takes the reply to one request: either Send, or BeginEvents, any SendEvent and EndEvents. No call
// blocks or calls back before it returns. What is sent in one turn of the event loop leaves in one
// write.
class Responder {
 public:
  virtual void Send(const Response& response) = 0;

  virtual void BeginEvents() = 0;
  // One server-sent event. `data` holds no line break.
  virtual void SendEvent(std::string_view data) = 0;
  // The same, with an `event` line that names it.
  virtual void SendEvent(std::string_view name, std::string_view data) = 0;
  virtual void EndEvents() = 0;

  // Has the event loop call `on_timeout` if nothing has been sent after `delay`, and the client is
  // still there.
  virtual void SetTimeout(std::chrono::milliseconds delay, std::function<void()> on_timeout) = 0;

 protected:
  ~Responder() = default;
};

// Whatever is still producing a reply. It is destroyed once the reply has ended or the client has
// left, and may use its Responder until then.
class Work {
 public:
  virtual ~Work() = default;
};

class Handler {
 public:
  // Either replies at once and returns null, or returns the work that will reply.
  virtual std::unique_ptr<Work> Handle(const Request& request, Responder& responder) = 0;

  // Words the refusal of a request that could not be read. `head` is as much of it as was.
  virtual Response Refusal(const Request& head, int status, std::string_view reason) = 0;

  // Headers for the reply to this request, whatever that reply is.
  virtual Headers CommonHeaders(const Request& request) = 0;

 protected:
  ~Handler() = default;
};

}  // namespace sluice::frontend::http
