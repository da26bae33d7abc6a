#include "common/channel.h"

#include <glog/logging.h>
#include <google/protobuf/message_lite.h>

#include <zmq.hpp>

#include "common/error.h"
#include "common/retry_on_signal.h"

namespace sluice {
namespace {

constexpr int kReconnectMilliseconds = 10;
// How long an exiting process waits for its last messages to leave.
constexpr int kLingerMilliseconds = 200;

zmq::context_t& Context() {
  static zmq::context_t context;
  return context;
}

}  // namespace

std::string SupervisorAddress(std::string_view run_directory) {
  return fmt::format("ipc://{}/supervisor", run_directory);
}

std::string FrontendAddress(std::string_view run_directory) {
  return fmt::format("ipc://{}/frontend", run_directory);
}

std::string TokenizerAddress(std::string_view run_directory, unsigned index) {
  return fmt::format("ipc://{}/tokenizer{}", run_directory, index);
}

std::string RankAddress(std::string_view run_directory) {
  return fmt::format("ipc://{}/rank0", run_directory);
}

MessageSocket::MessageSocket(End end, const std::string& address)
    : socket_(std::make_unique<zmq::socket_t>(
          Context(), end == End::kReceiver ? zmq::socket_type::pull : zmq::socket_type::push)) {
  // No queue limit: a full queue would block two processes that send to each other. The frontend's
  // limit on open requests bounds the traffic instead.
  socket_->set(zmq::sockopt::sndhwm, 0);
  socket_->set(zmq::sockopt::rcvhwm, 0);
  socket_->set(zmq::sockopt::reconnect_ivl, kReconnectMilliseconds);
  socket_->set(zmq::sockopt::linger, kLingerMilliseconds);
  try {
    if (end == End::kReceiver) {
      socket_->bind(address);
    } else {
      socket_->connect(address);
    }
  } catch (const zmq::error_t& error) {
    throw Error("cannot open {}: {}", address, error.what());
  }
}

MessageSocket::MessageSocket(MessageSocket&&) noexcept = default;
MessageSocket& MessageSocket::operator=(MessageSocket&&) noexcept = default;
MessageSocket::~MessageSocket() = default;

void MessageSocket::Send(const google::protobuf::MessageLite& message) {
  zmq::message_t frame(message.ByteSizeLong());
  message.SerializeWithCachedSizesToArray(frame.data<uint8_t>());
  CHECK(RetryOnSignal([&] { return socket_->send(frame, zmq::send_flags::none); }));
}

bool MessageSocket::Receive(google::protobuf::MessageLite& message,
                            std::chrono::milliseconds timeout) {
  socket_->set(zmq::sockopt::rcvtimeo, static_cast<int>(timeout.count()));
  zmq::message_t frame;
  while (RetryOnSignal([&] { return socket_->recv(frame); })) {
    if (message.ParseFromArray(frame.data(), static_cast<int>(frame.size()))) return true;
    LOG(ERROR) << "dropped a malformed " << message.GetTypeName();
  }
  return false;
}

int MessageSocket::fd() const { return socket_->get(zmq::sockopt::fd); }

}  // namespace sluice
