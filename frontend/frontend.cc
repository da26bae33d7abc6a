#include "frontend/frontend.h"

#include "frontend/http/server.h"
#include "frontend/router.h"
#include "frontend/service.h"

namespace sluice {
namespace {

// Messages that are already waiting are taken together, so that a busy server writes several
// tokens to a client at a time. The bound gives the sockets their turn.
constexpr int kMessagesPerTurn = 64;

std::chrono::milliseconds FromSeconds(double seconds) {
  return std::chrono::ceil<std::chrono::milliseconds>(std::chrono::duration<double>(seconds));
}

}  // namespace

void RunFrontend(const proto::WorkerLaunch& launch, SupervisorLink& supervisor) {
  Inbox<proto::ToFrontend> inbox(FrontendAddress(launch.run_directory()));
  frontend::Service service(launch);
  frontend::Router router(service);
  frontend::http::Server server(
      launch.listen_fd(),
      {.max_body_bytes = service.options.max_body_bytes(),
       .idle_timeout = FromSeconds(service.options.idle_timeout_seconds()),
       .keep_alive_interval = FromSeconds(service.options.keep_alive_seconds())},
      router);

  server.Watch(inbox.fd(), [&] {
    for (int i = 0; i < kMessagesPerTurn; ++i) {
      const std::optional<proto::ToFrontend> message = inbox.Receive(kNoWait);
      if (!message) return false;
      if (message->has_events()) {
        service.requests.OnEvents(message->events());
      } else if (message->has_status()) {
        service.status = message->status();
        service.requests.OnStatus(service.status);
        service.resizes.OnStatus(service.status);
        if (service.status.draining()) server.Drain();
      }
    }
    return true;
  });
  supervisor.ReportReady();
  server.Run();
}

}  // namespace sluice
