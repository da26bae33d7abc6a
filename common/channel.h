#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace google::protobuf {
class MessageLite;
}  // namespace google::protobuf

namespace zmq {
class socket_t;
}  // namespace zmq

namespace sluice {

// Where each process's inbox is, inside the server's private directory.
std::string SupervisorAddress(std::string_view run_directory);
std::string FrontendAddress(std::string_view run_directory);
std::string TokenizerAddress(std::string_view run_directory, unsigned index);
std::string RankAddress(std::string_view run_directory);

constexpr std::chrono::milliseconds kForever{-1};
constexpr std::chrono::milliseconds kNoWait{0};

// A ZeroMQ socket that carries Protocol Buffers. One thread uses it at a time.
class MessageSocket {
 public:
  enum class End { kReceiver, kSender };

  MessageSocket(End end, const std::string& address);
  MessageSocket(MessageSocket&&) noexcept;
  MessageSocket& operator=(MessageSocket&&) noexcept;
  ~MessageSocket();

  void Send(const google::protobuf::MessageLite& message);
  bool Receive(google::protobuf::MessageLite& message, std::chrono::milliseconds timeout);
  int fd() const;

 private:
  std::unique_ptr<zmq::socket_t> socket_;
};

// A process's one inbox. Messages from one sender arrive in order.
template <class Message>
class Inbox {
 public:
  explicit Inbox(const std::string& address) : socket_(MessageSocket::End::kReceiver, address) {}

  // Nothing if the time ran out.
  std::optional<Message> Receive(std::chrono::milliseconds timeout) {
    std::optional<Message> message(std::in_place);
    if (!socket_.Receive(*message, timeout)) message.reset();
    return message;
  }

  // For an event loop. It signals edges: before each wait, receive until nothing is left.
  int fd() const { return socket_.fd(); }

 private:
  MessageSocket socket_;
};

// The way to another process's inbox. Sending never blocks: messages wait here while the receiver
// starts or restarts. Those already handed to a receiver that dies are lost.
template <class Message>
class Outbox {
 public:
  explicit Outbox(const std::string& address) : socket_(MessageSocket::End::kSender, address) {}

  void Send(const Message& message) { socket_.Send(message); }

 private:
  MessageSocket socket_;
};

}  // namespace sluice
