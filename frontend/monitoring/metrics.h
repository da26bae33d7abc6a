#pragma once

#include <memory>
#include <vector>

#include "frontend/monitoring/request_log.h"

namespace prometheus {
struct MetricFamily;
}  // namespace prometheus

namespace sluice::frontend::monitoring {

// What the frontend counts and times itself.
class Metrics {
 public:
  Metrics();
  ~Metrics();

  void CountTokens(int count);
  void ObserveFirstToken(Clock::duration wait);
  void ObserveNextToken(Clock::duration wait);
  // One that has ended.
  void CountRequest(const RequestRecord& record);

  std::vector<prometheus::MetricFamily> Collect() const;

 private:
  struct Instruments;
  std::unique_ptr<Instruments> instruments_;
};

}  // namespace sluice::frontend::monitoring
