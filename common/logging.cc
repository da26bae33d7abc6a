#include "common/logging.h"

#include <fmt/format.h>
#include <glog/logging.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <iterator>
#include <utility>

#include "common/utf8.h"

namespace sluice {
namespace {

constexpr char kIdMark = '\x1f';  // On both sides of a request's id.

// Large enough for a line of a stack trace, which must be written without the heap.
using Line = fmt::basic_memory_buffer<char, 2048>;

// One write, so that lines of different processes do not mix.
void Write(const Line& line) { std::fwrite(line.data(), 1, line.size(), stderr); }

void AppendField(Line& line, std::string_view name, std::string_view text) {
  fmt::format_to(std::back_inserter(line), R"(,"{}":")", name);
  for (const char letter : text) {
    if (letter == '"' || letter == '\\') line.push_back('\\');
    if (static_cast<unsigned char>(letter) < ' ') {
      fmt::format_to(std::back_inserter(line), "\\u{:04x}", static_cast<int>(letter));
    } else {
      line.push_back(letter);
    }
  }
  line.push_back('"');
}

// Not with gmtime_r, which locks and allocates: the handler of a crash calls this too.
void AppendTime(Line& line) {
  namespace chrono = std::chrono;
  const auto now = chrono::floor<chrono::milliseconds>(chrono::system_clock::now());
  const auto midnight = chrono::floor<chrono::days>(now);
  const chrono::year_month_day date(midnight);
  const chrono::hh_mm_ss time(now - midnight);
  fmt::format_to(std::back_inserter(line), R"("time":"{}-{:02}-{:02}T{:02}:{:02}:{:02}.{:03}Z")",
                 static_cast<int>(date.year()), static_cast<unsigned>(date.month()),
                 static_cast<unsigned>(date.day()), time.hours().count(), time.minutes().count(),
                 time.seconds().count(), time.subseconds().count());
}

void WriteJson(std::string_view level, std::string_view process, std::string_view request_id,
               std::string_view message) {
  Line line;
  line.push_back('{');
  AppendTime(line);
  AppendField(line, "level", level);
  AppendField(line, "process", process);
  if (!request_id.empty()) AppendField(line, "request_id", request_id);
  AppendField(line, "message", message);
  line.append(std::string_view("}\n"));
  Write(line);
}

// Removes what ForRequest put at the start of a message.
std::string_view TakeRequestId(std::string_view& message) {
  const size_t end = message.find(kIdMark, 1);
  if (!message.starts_with(kIdMark) || end == std::string_view::npos) return {};
  const std::string_view id = message.substr(1, end - 1);
  message.remove_prefix(end + 1);
  return id;
}

std::string_view LevelName(google::LogSeverity severity) {
  return severity == google::GLOG_ERROR     ? "error"
         : severity == google::GLOG_WARNING ? "warning"
                                            : "info";
}

class TextSink : public google::LogSink {
 public:
  explicit TextSink(std::string process_name) : process_name_(std::move(process_name)) {}

  void send(google::LogSeverity severity, const char*, const char*, int,
            const google::LogMessageTime& time, const char* text, size_t size) override {
    if (severity == google::GLOG_FATAL) return;  // glog prints these, with the place and the stack.
    std::string_view message(text, size);
    const std::string_view id = TakeRequestId(message);
    Line line;
    const auto out = std::back_inserter(line);
    fmt::format_to(out, "{}{:02}:{:02}:{:02} {}: ", erase_, time.hour(), time.min(), time.sec(),
                   process_name_);
    if (severity != google::GLOG_INFO) fmt::format_to(out, "{}: ", LevelName(severity));
    if (!id.empty()) fmt::format_to(out, "[{}] ", id);
    fmt::format_to(out, "{}\n", message);
    Write(line);
  }

 private:
  std::string process_name_;
  std::string_view erase_ = LogIsTerminal() ? kEraseLine : "";
};

class JsonSink : public google::LogSink {
 public:
  explicit JsonSink(std::string process_name) : process_name_(std::move(process_name)) {}

  const std::string& process_name() const { return process_name_; }

  void send(google::LogSeverity severity, const char*, const char* file, int line,
            const google::LogMessageTime&, const char* text, size_t size) override {
    const std::string valid = ToValidUtf8(std::string_view(text, size));
    std::string_view message = valid;
    const std::string_view id = TakeRequestId(message);
    if (severity != google::GLOG_FATAL) {
      return WriteJson(LevelName(severity), process_name_, id, message);
    }
    WriteJson("fatal", process_name_, id, fmt::format("{}:{}: {}", file, line, message));
    std::abort();  // Before glog prints plain text. The signal's handler gives the stack.
  }

 private:
  std::string process_name_;
};

JsonSink* json_sink = nullptr;

void WriteStackLine(const char* text, size_t size) {
  std::string_view line(text, size);
  if (line.ends_with('\n')) line.remove_suffix(1);
  WriteJson("fatal", json_sink->process_name(), "", line);
}

}  // namespace

bool LogIsJson() { return json_sink != nullptr; }

bool LogIsTerminal() {
  const char* terminal = std::getenv("TERM");
  return !LogIsJson() && isatty(STDERR_FILENO) != 0 && terminal != nullptr &&
         std::string_view(terminal) != "dumb";
}

void StartLogging(std::string process_name, LogFormat format) {
  google::InitGoogleLogging("sluice");
  for (const auto severity :
       {google::GLOG_INFO, google::GLOG_WARNING, google::GLOG_ERROR, google::GLOG_FATAL}) {
    google::SetLogDestination(severity, "");  // No log files.
  }
  // A sink is never deleted: other threads may log while the process exits.
  if (format == LogFormat::kJson) {
    json_sink = new JsonSink(std::move(process_name));
    google::AddLogSink(json_sink);
    google::SetStderrLogging(google::NUM_SEVERITIES);
    google::InstallFailureWriter(WriteStackLine);
  } else {
    google::AddLogSink(new TextSink(std::move(process_name)));
    google::SetStderrLogging(google::GLOG_FATAL);
  }
  google::InstallFailureSignalHandler();
  std::signal(SIGTERM, SIG_DFL);  // glog counts it as a crash.
}

std::string ForRequest(std::string_view request_id) {
  // A client may have chosen the id, and must not forge lines with it.
  std::string id(request_id);
  std::ranges::replace_if(id, [](unsigned char letter) { return letter < ' '; }, '?');
  return kIdMark + id + kIdMark;
}

void LogFinalError(std::string_view message) {
  if (LogIsJson()) return WriteJson("fatal", json_sink->process_name(), "", ToValidUtf8(message));
  Line line;
  fmt::format_to(std::back_inserter(line), "sluice: error: {}\n", message);
  Write(line);
}

}  // namespace sluice
