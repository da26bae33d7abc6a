#include "frontend/health.h"

#include <boost/json/serialize.hpp>

#include "common/build_id.h"
#include "common/json.h"

namespace sluice::frontend {
namespace {

const char* RoleName(proto::Role role) {
  if (role == proto::ROLE_FRONTEND) return "frontend";
  return role == proto::ROLE_TOKENIZER ? "tokenizer" : "scheduler";
}

const char* StatusName(const proto::ServerStatus& status) {
  if (status.draining()) return "draining";
  return status.ready() ? "ok" : "loading";
}

json::array Workers(const proto::ServerStatus& status) {
  json::array workers;
  for (const proto::WorkerStatus& worker : status.workers()) {
    workers.push_back({{"role", RoleName(worker.role())},
                       {"index", worker.index()},
                       {"pid", worker.pid()},
                       {"restarts", worker.incarnation()},
                       {"ready", worker.ready()}});
  }
  return workers;
}

}  // namespace

std::unique_ptr<http::Work> Health(const Call& call) {
  const Service& service = call.service;
  const proto::ServerStatus& status = service.status;
  json::object health{{"status", StatusName(status)},
                      {"build", BuildId()},
                      {"model", service.options.served_model_name()}};
  if (status.ready()) {
    health["device"] = status.limits().device();
    health["max_context"] = status.limits().max_context();
    health["load"] = {{"running", status.load().running()},
                      {"waiting", status.load().waiting()},
                      {"blocks_in_use", status.load().blocks_in_use()},
                      {"preemptions", status.load().preemptions()}};
  } else {
    const proto::Progress& progress = status.progress();
    health["progress"] = {{"stage", progress.stage().empty() ? "starting" : progress.stage()},
                          {"done", progress.done()},
                          {"total", progress.total()}};
  }
  health["open_requests"] = service.requests.size();
  health["workers"] = Workers(status);
  call.responder.Send({.status = status.ready() && !status.draining() ? 200 : 503,
                       .json = json::serialize(health)});
  return nullptr;
}

}  // namespace sluice::frontend
