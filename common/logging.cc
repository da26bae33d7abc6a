#include "common/logging.h"

#include <fmt/core.h>
#include <glog/logging.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <utility>

namespace sluice {
namespace {

class ShortLineSink : public google::LogSink {
 public:
  explicit ShortLineSink(std::string process_name) : process_name_(std::move(process_name)) {}

  void send(google::LogSeverity severity, const char*, const char*, int,
            const google::LogMessageTime& time, const char* text, size_t size) override {
    if (severity == google::GLOG_FATAL) return;  // glog prints these, with the place and the stack.
    const std::string_view label = severity == google::GLOG_ERROR     ? "error: "
                                   : severity == google::GLOG_WARNING ? "warning: "
                                                                      : "";
    // One write, so that lines of different processes do not mix.
    const std::string line =
        fmt::format("{}{:02}:{:02}:{:02} {}: {}{}\n", erase_, time.hour(), time.min(), time.sec(),
                    process_name_, label, std::string_view(text, size));
    std::fwrite(line.data(), 1, line.size(), stderr);
  }

 private:
  std::string process_name_;
  std::string_view erase_ = LogIsTerminal() ? kEraseLine : "";
};

}  // namespace

bool LogIsTerminal() {
  const char* terminal = std::getenv("TERM");
  return isatty(STDERR_FILENO) != 0 && terminal != nullptr && std::string_view(terminal) != "dumb";
}

void StartLogging(std::string process_name) {
  google::InitGoogleLogging("sluice");
  for (const auto severity :
       {google::GLOG_INFO, google::GLOG_WARNING, google::GLOG_ERROR, google::GLOG_FATAL}) {
    google::SetLogDestination(severity, "");  // No log files.
  }
  google::SetStderrLogging(google::GLOG_FATAL);
  // Never deleted: other threads may log while the process exits.
  google::AddLogSink(new ShortLineSink(std::move(process_name)));
  google::InstallFailureSignalHandler();
  std::signal(SIGTERM, SIG_DFL);  // glog counts it as a crash.
}

}  // namespace sluice
