#include "frontend/monitoring/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>

namespace sluice::frontend::monitoring {
namespace {

double Seconds(Clock::duration duration) { return std::chrono::duration<double>(duration).count(); }

}  // namespace

struct Metrics::Instruments {
  prometheus::Family<prometheus::Counter>& Counters(const char* name, const char* help) {
    return prometheus::BuildCounter().Name(name).Help(help).Register(registry);
  }

  // From a GPU's step to a CPU's long prompt.
  prometheus::Histogram& Timer(const char* name, const char* help) {
    return prometheus::BuildHistogram().Name(name).Help(help).Register(registry).Add(
        {}, prometheus::Histogram::BucketBoundaries{
                0.001, 0.0025, 0.005, 0.0075, 0.01, 0.015, 0.025, 0.05, 0.075, 0.1, 0.25,
                0.5,   1,      2.5,   5,      10,   25,    50,    100,  250,   1000});
  }

  prometheus::Registry registry;
  prometheus::Family<prometheus::Counter>& requests =
      Counters("sluice_http_requests_total", "HTTP requests that have ended.");
  prometheus::Family<prometheus::Counter>& errors =
      Counters("sluice_request_errors_total", "Requests that ended in an error, also in a stream.");
  prometheus::Counter& prompt_tokens =
      Counters("sluice_prompt_tokens_total", "Prompt tokens of requests that have ended.").Add({});
  prometheus::Counter& cached_tokens =
      Counters("sluice_cached_tokens_total", "Prompt tokens that the prefix cache held.").Add({});
  prometheus::Counter& generated_tokens =
      Counters("sluice_generated_tokens_total", "Tokens of replies.").Add({});
  prometheus::Histogram& first_token =
      Timer("sluice_time_to_first_token_seconds", "From a request's arrival to its first token.");
  prometheus::Histogram& next_token =
      Timer("sluice_time_per_output_token_seconds", "From one token of a reply to the next.");
  prometheus::Histogram& duration =
      Timer("sluice_request_duration_seconds", "From arrival to end, of replies with no error.");
};

Metrics::Metrics() : instruments_(std::make_unique<Instruments>()) {}
Metrics::~Metrics() = default;

void Metrics::CountTokens(int count) { instruments_->generated_tokens.Increment(count); }

void Metrics::ObserveFirstToken(Clock::duration wait) {
  instruments_->first_token.Observe(Seconds(wait));
}

void Metrics::ObserveNextToken(Clock::duration wait) {
  instruments_->next_token.Observe(Seconds(wait));
}

void Metrics::CountRequest(const RequestRecord& record) {
  Instruments& instruments = *instruments_;
  instruments.requests
      .Add({{"route", std::string(record.route)}, {"status", std::to_string(record.status)}})
      .Increment();
  if (!record.error.empty()) instruments.errors.Add({{"code", record.error}}).Increment();
  if (!record.generates) return;
  instruments.prompt_tokens.Increment(static_cast<double>(record.prompt_tokens));
  instruments.cached_tokens.Increment(static_cast<double>(record.cached_tokens));
  if (record.error.empty()) instruments.duration.Observe(Seconds(record.duration));
}

std::vector<prometheus::MetricFamily> Metrics::Collect() const {
  return instruments_->registry.Collect();
}

}  // namespace sluice::frontend::monitoring
