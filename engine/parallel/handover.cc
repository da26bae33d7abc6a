#include "engine/parallel/handover.h"

#include <algorithm>
#include <utility>
#include <vector>

namespace sluice {
namespace {

void Send(Backend& backend, SendOp op, int rows) {
  op.rows.rows = std::min(rows, op.rows.rows);
  backend.Run(op, nullptr);
}

void Receive(Backend& backend, ReceiveOp op, int rows) {
  const Activations all = op.rows;
  op.rows.rows = std::min(rows, all.rows);
  if (rows < all.rows) {
    float* const padding = static_cast<float*>(all.data) + static_cast<size_t>(rows) * all.cols;
    backend.Run(ClearOp{{padding, all.type, all.rows - rows, all.cols}}, nullptr);
  }
  backend.Run(op, nullptr);
}

}  // namespace

std::function<void(int rows)> CompileAroundHandovers(Backend& backend, const Program& program) {
  std::vector<std::function<void(int)>> pieces;
  Program between;
  const auto record = [&] {
    if (between.empty()) return;
    pieces.emplace_back([graph = backend.Compile(between)](int /*rows*/) { graph(); });
    between.clear();
  };
  for (const OpCall& call : program) {
    if (const auto* send = std::get_if<SendOp>(&call.op)) {
      record();
      pieces.emplace_back(std::bind_front(Send, std::ref(backend), *send));
    } else if (const auto* receive = std::get_if<ReceiveOp>(&call.op)) {
      record();
      pieces.emplace_back(std::bind_front(Receive, std::ref(backend), *receive));
    } else {
      between.push_back(call);
    }
  }
  record();
  return [pieces = std::move(pieces)](int rows) {
    for (const auto& piece : pieces) piece(rows);
  };
}

}  // namespace sluice
