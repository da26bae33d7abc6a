#include "tokenizer_worker/vision/fetch.h"

#include <curl/curl.h>

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <memory>

#include "common/certificates.h"
#include "common/error.h"
#include "tokenizer_worker/vision/decode.h"

namespace sluice::vision {
namespace {

namespace fs = std::filesystem;

constexpr int kMaxRedirects = 5;

// What is checked is what libcurl then connects to, as it is parsed only once.
class Url {
 public:
  explicit Url(const std::string& text) {
    if (text.find('\0') != std::string::npos ||
        curl_url_set(handle(), CURLUPART_URL, text.c_str(), CURLU_NON_SUPPORT_SCHEME) != CURLUE_OK)
      throw Error("has no valid URL: send data:image/png;base64,... or the like");
  }

  CURLU* handle() const { return handle_.get(); }
  std::string Part(CURLUPart which, unsigned flags = 0) const {
    char* text = nullptr;
    curl_url_get(handle(), which, &text, flags);
    const std::unique_ptr<char, decltype(&curl_free)> owner(text, curl_free);
    return text != nullptr ? text : "";
  }

 private:
  std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> handle_{curl_url(), curl_url_cleanup};
};

[[noreturn]] void RefuseLarge() {
  throw Error("is larger than the limit of {} MiB", kMaxFileBytes >> 20);
}

// One answer for all that is not such a file, so that it tells nothing of what lies elsewhere.
std::string ReadLocal(const Url& url, const std::string& folder) {
  if (folder.empty()) {
    throw Error(
        "is a local file, and this server reads none: send it as base64, or start the server with "
        "--allowed-local-media-path FOLDER");
  }
  std::error_code error;
  const fs::path root = fs::canonical(folder, error);
  const fs::path path = fs::canonical(url.Part(CURLUPART_PATH, CURLU_URLDECODE), error);
  const bool is_inside = !root.empty() && std::ranges::mismatch(root, path).in1 == root.end();
  if (!is_inside || !fs::is_regular_file(path, error) || !IsReadable(path))
    throw Error("is not a readable file in the folder of --allowed-local-media-path");
  const File file = File::ForReading(path);
  if (file.Status().size > kMaxFileBytes) RefuseLarge();
  return file.ReadFrom(0);
}

void CheckAllowed(const Url& url, const proto::ImageOptions& options, bool is_redirect) {
  const char* verb = is_redirect ? "redirects to" : "is at";
  if (const std::string scheme = url.Part(CURLUPART_SCHEME); scheme != "http" && scheme != "https")
    throw Error("{} a URL of the scheme {:.40}, which this server does not fetch", verb, scheme);
  std::string host = url.Part(CURLUPART_HOST);
  for (char& letter : host) letter = static_cast<char>(std::tolower(static_cast<uint8_t>(letter)));
  const std::string with_port = host + ":" + url.Part(CURLUPART_PORT, CURLU_DEFAULT_PORT);
  for (const std::string_view allowed : options.hosts()) {
    for (const std::string_view name : {std::string_view(host), std::string_view(with_port)}) {
      if (allowed.starts_with("*.") ? name.ends_with(allowed.substr(1)) : name == allowed) return;
    }
  }
  throw Error(
      "{} {:.200}, from which this server fetches nothing: send it as base64, or start the server "
      "with that host in --allowed-media-domains",
      verb, with_port);
}

size_t Append(char* data, size_t /*one*/, size_t count, void* to) {
  auto& body = *static_cast<std::string*>(to);
  if (body.size() + count > kMaxFileBytes) return 0;
  body.append(data, count);
  return count;
}

// Returns where it redirects to, or nothing.
std::string Get(const Url& url, Deadline deadline, std::string& body) {
  const std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> owner(curl_easy_init(),
                                                                  curl_easy_cleanup);
  CURL* curl = owner.get();
  const long milliseconds =
      std::chrono::ceil<std::chrono::milliseconds>(deadline - std::chrono::steady_clock::now())
          .count();
  if (milliseconds <= 0) throw Error("cannot be fetched: the request's time for that is over");
  curl_easy_setopt(curl, CURLOPT_CURLU, url.handle());
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, milliseconds);
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "sluice");
  curl_easy_setopt(curl, CURLOPT_MAXFILESIZE_LARGE, static_cast<curl_off_t>(kMaxFileBytes));
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, Append);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &body);
  const char* certificates = nullptr;
  curl_easy_getinfo(curl, CURLINFO_CAINFO, &certificates);
  if (const char* path = SystemCertificates(certificates))
    curl_easy_setopt(curl, CURLOPT_CAINFO, path);

  const CURLcode result = curl_easy_perform(curl);
  if (result == CURLE_FILESIZE_EXCEEDED || result == CURLE_WRITE_ERROR) RefuseLarge();
  if (result != CURLE_OK) throw Error("cannot be fetched: {}", curl_easy_strerror(result));
  long status = 0;
  const char* next = nullptr;
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
  curl_easy_getinfo(curl, CURLINFO_REDIRECT_URL, &next);
  if (status / 100 == 3 && next != nullptr) return next;
  if (status != 200) throw Error("cannot be fetched: its host answers {}", status);
  return "";
}

}  // namespace

std::string Fetch(const std::string& url, const proto::ImageOptions& options, Deadline deadline) {
  Url next(url);
  if (next.Part(CURLUPART_SCHEME) == "file") return ReadLocal(next, options.folder());
  for (int redirects = 0; redirects <= kMaxRedirects; ++redirects) {
    CheckAllowed(next, options, redirects > 0);
    std::string body;
    const std::string location = Get(next, deadline, body);
    if (location.empty()) return body;
    next = Url(location);
  }
  throw Error("cannot be fetched: it redirects more than {} times", kMaxRedirects);
}

}  // namespace sluice::vision
