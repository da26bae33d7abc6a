#include "supervisor/listener.h"

#include <glog/logging.h>
#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <memory>
#include <vector>

#include "common/error.h"

namespace sluice {
namespace {

std::string HostAndPort(const std::string& host, uint16_t port) {
  const bool is_ipv6 = host.find(':') != std::string::npos;
  return is_ipv6 ? fmt::format("[{}]:{}", host, port) : fmt::format("{}:{}", host, port);
}

uint16_t BoundPort(const FileDescriptor& socket) {
  sockaddr_storage address{};
  socklen_t size = sizeof address;
  PCHECK(getsockname(socket.get(), reinterpret_cast<sockaddr*>(&address), &size) == 0);
  return ntohs(address.ss_family == AF_INET6 ? reinterpret_cast<sockaddr_in6&>(address).sin6_port
                                             : reinterpret_cast<sockaddr_in&>(address).sin_port);
}

bool IsLoopback(const addrinfo& address) {
  if (address.ai_family == AF_INET) {
    const in_addr ipv4 = reinterpret_cast<const sockaddr_in*>(address.ai_addr)->sin_addr;
    return ntohl(ipv4.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
  }
  return IN6_IS_ADDR_LOOPBACK(&reinterpret_cast<const sockaddr_in6*>(address.ai_addr)->sin6_addr);
}

// Returns false, with errno set, on failure.
bool BindAndListen(const FileDescriptor& socket, const addrinfo& address) {
  const int on = 1;  // A new server must not wait for the last one's connections to time out.
  return socket && setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0 &&
         bind(socket.get(), address.ai_addr, address.ai_addrlen) == 0 &&
         listen(socket.get(), SOMAXCONN) == 0;
}

std::string ExplainErrno() {
  switch (errno) {
    case EADDRINUSE:
      return "the port is already in use; stop the program that has it, or choose another with "
             "--port";
    case EADDRNOTAVAIL:
      return "this machine does not have that address; check --host";
    case EACCES:
      return "permission denied; choose a --port of 1024 or more";
    default:
      return ErrnoText();
  }
}

}  // namespace

Listener Listen(const std::string& host, uint16_t port) {
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int code = getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found)) {
    throw Error("cannot listen on --host {}: {}", host, gai_strerror(code));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);

  // A name such as localhost has both kinds of address, and more clients reach the IPv4 one.
  std::vector<const addrinfo*> addresses;
  for (const addrinfo* next = found; next != nullptr; next = next->ai_next) {
    addresses.push_back(next);
  }
  const auto ipv4 = std::ranges::find(addresses, AF_INET, &addrinfo::ai_family);
  const addrinfo& address = ipv4 != addresses.end() ? **ipv4 : *found;

  FileDescriptor socket(::socket(address.ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (!BindAndListen(socket, address)) {
    const std::string cause = ExplainErrno();
    throw Error("cannot listen on {}: {}", HostAndPort(host, port), cause);
  }
  std::string url = "http://" + HostAndPort(host, BoundPort(socket));
  return {std::move(socket), std::move(url), IsLoopback(address)};
}

}  // namespace sluice
