#include "frontend/responses/output.h"

#include <fmt/core.h>

#include <array>
#include <utility>

#include "frontend/responses/store.h"

namespace sluice::frontend::responses {
namespace {

struct ItemShape {
  const char* type;
  const char* id_prefix;
  const char* stream;    // Its events are response.<stream>.delta and .done.
  const char* text_key;  // Where the whole text goes.
};

// In the order of Output::Kind.
constexpr std::array kShapes{
    ItemShape{"message", "msg", "output_text", "text"},
    ItemShape{"reasoning", "rs", "reasoning_text", "text"},
    ItemShape{"function_call", "fc", "function_call_arguments", "arguments"},
    ItemShape{"custom_tool_call", "ctc", "custom_tool_call_input", "input"},
};

const ItemShape& ShapeOf(auto kind) { return kShapes[static_cast<size_t>(kind)]; }

constexpr std::string_view kInProgress = "in_progress";

}  // namespace

Output::Output(std::string response_id, const ToolSet& tools, EventSink send)
    : response_id_(std::move(response_id)), tools_(tools), send_(std::move(send)) {}

void Output::Add(const proto::Part& part) {
  switch (part.kind_case()) {
    case proto::Part::kText:
      return AddText(Kind::kMessage, part.text());
    case proto::Part::kReasoning:
      return AddText(Kind::kReasoning, part.reasoning());
    case proto::Part::kToolName: {
      const Tool tool = tools_.Find(part.tool_name());
      return Open(tool.custom ? Kind::kCustomCall : Kind::kFunctionCall, tool);
    }
    case proto::Part::kArguments:
      if (!open_ || !open_->is_call()) return;
      return Append(open_->tool.custom ? open_->decoder.Add(part.arguments()) : part.arguments());
    default:
      return;
  }
}

json::array Output::Finish(bool cut) {
  Close(cut);
  return std::move(done_);
}

json::array Output::Abandon() {
  if (open_) done_.emplace_back(ItemJson("incomplete"));
  open_.reset();
  return std::move(done_);
}

void Output::AddText(Kind kind, const std::string& text) {
  if (!open_ || open_->kind != kind) Open(kind);
  Append(text);
}

void Output::Open(Kind kind, Tool tool) {
  Close(/*cut=*/false);
  open_ = Item{.kind = kind,
               .id = ItemId(ShapeOf(kind).id_prefix, response_id_, done_.size()),
               .tool = std::move(tool)};
  SendItem("response.output_item.added", ItemJson(kInProgress));
  SendPart("response.content_part.added");
}

void Output::Append(const std::string& text) {
  if (text.empty()) return;
  open_->text += text;
  SendText("delta", "delta", text);
}

void Output::Close(bool cut) {
  if (!open_) return;
  if (open_->kind == Kind::kCustomCall) Append(open_->decoder.Finish());
  SendText("done", ShapeOf(open_->kind).text_key, open_->text);
  SendPart("response.content_part.done");
  json::object item = ItemJson(cut ? "incomplete" : "completed");
  SendItem("response.output_item.done", item);
  done_.emplace_back(std::move(item));
  open_.reset();
}

json::object Output::ItemJson(std::string_view status) const {
  const ItemShape& shape = ShapeOf(open_->kind);
  json::object item{{"id", open_->id}, {"type", shape.type}, {"status", status}};
  if (open_->is_call()) {
    item["call_id"] = ItemId("call", response_id_, done_.size());
    item["name"] = open_->tool.name;
    if (!open_->tool.space.empty()) item["namespace"] = open_->tool.space;
    item[shape.text_key] = open_->text;
    return item;
  }
  if (open_->kind == Kind::kMessage) {
    item["role"] = "assistant";
  } else {
    item["summary"].emplace_array();
  }
  json::array& content = item["content"].emplace_array();
  if (status != kInProgress) content.emplace_back(PartJson());
  return item;
}

json::object Output::PartJson() const {
  json::object part{{"type", ShapeOf(open_->kind).stream}, {"text", open_->text}};
  if (open_->kind == Kind::kMessage) {
    part["annotations"].emplace_array();
    part["logprobs"].emplace_array();
  }
  return part;
}

void Output::SendItem(std::string_view type, const json::object& item) const {
  if (send_) send_(type, {{"output_index", done_.size()}, {"item", item}});
}

void Output::SendPart(std::string_view type) const {
  if (!send_ || open_->is_call()) return;
  send_(type, {{"item_id", open_->id},
               {"output_index", done_.size()},
               {"content_index", 0},
               {"part", PartJson()}});
}

void Output::SendText(std::string_view step, std::string_view key, std::string_view text) const {
  if (!send_) return;
  json::object event{{"item_id", open_->id}, {"output_index", done_.size()}};
  if (!open_->is_call()) event["content_index"] = 0;
  event[key] = text;
  if (open_->kind == Kind::kMessage) event["logprobs"].emplace_array();
  send_(fmt::format("response.{}.{}", ShapeOf(open_->kind).stream, step), std::move(event));
}

}  // namespace sluice::frontend::responses
