#include "cli/http/http_client.h"

#include <curl/curl.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <exception>

#include "cli/http/retry.h"
#include "common/build_id.h"
#include "common/certificates.h"

namespace sluice {
namespace {

constexpr int kMaxRedirects = 10;
constexpr std::chrono::seconds kConnectTimeout{10};
constexpr size_t kMaxErrorBytes = 1 << 20;
constexpr long kReceiveBufferBytes = 512 << 10;

template <auto Release>
struct Releaser {
  void operator()(auto* handle) const { Release(handle); }
};

template <class Handle, auto Release>
using Owned = std::unique_ptr<Handle, Releaser<Release>>;

// "https://example.org:443", as libcurl itself reads the URL.
std::string Origin(const std::string& url) {
  const Owned<CURLU, curl_url_cleanup> parsed(curl_url());
  if (curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), 0) != CURLUE_OK) {
    throw Error("'{}' is not a valid URL", url);
  }
  const auto part = [&](CURLUPart which) -> std::string {
    char* text = nullptr;
    curl_url_get(parsed.get(), which, &text, CURLU_DEFAULT_PORT);
    const Owned<char, curl_free> owner(text);
    return text != nullptr ? text : "";
  };
  return fmt::format("{}://{}:{}", part(CURLUPART_SCHEME), part(CURLUPART_HOST),
                     part(CURLUPART_PORT));
}

const char* CertificatesFor(CURL* handle) {
  const char* built_in = nullptr;
  curl_easy_getinfo(handle, CURLINFO_CAINFO, &built_in);
  return SystemCertificates(built_in);
}

// One request and its response, with no redirect followed.
class Transfer {
 public:
  Transfer(CURLM* pool, const HttpRequest& request, const std::string& url,
           const Endpoint& endpoint)
      : pool_(pool), request_(request), origin_(Origin(url)) {
    Set(CURLOPT_URL, url.c_str());
    Set(CURLOPT_PROTOCOLS_STR, "http,https");
    Set(CURLOPT_NOBODY, request.on_body ? 0L : 1L);
    if (!request.json_body.empty()) {
      // With no Expect, libcurl sends a large body at once and does not wait for a 100.
      headers_.reset(curl_slist_append(nullptr, "Content-Type: application/json"));
      curl_slist_append(headers_.get(), "Expect:");
      Set(CURLOPT_HTTPHEADER, headers_.get());
      Set(CURLOPT_POSTFIELDS, request.json_body.c_str());
    }
    Set(CURLOPT_USERAGENT, fmt::format("sluice/{}", BuildId()).c_str());
    if (request.first_byte > 0 || request.last_byte > 0) {
      const std::string last = request.last_byte > 0 ? std::to_string(request.last_byte) : "";
      Set(CURLOPT_RANGE, fmt::format("{}-{}", request.first_byte, last).c_str());
    }
    const char* certificates =
        endpoint.ca_bundle.empty() ? CertificatesFor(easy_.get()) : endpoint.ca_bundle.c_str();
    if (certificates != nullptr) Set(CURLOPT_CAINFO, certificates);
    if (!request.is_anonymous && !endpoint.token.empty() && origin_ == Origin(endpoint.url)) {
      Set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
      Set(CURLOPT_XOAUTH2_BEARER, endpoint.token.c_str());
    }
    Set(CURLOPT_ACCEPT_ENCODING, "identity");  // Sizes and ranges must be those of the file.
    Set(CURLOPT_CONNECTTIMEOUT, std::min(kConnectTimeout, request.silence_timeout).count());
    Set(CURLOPT_LOW_SPEED_LIMIT, 1L);
    Set(CURLOPT_LOW_SPEED_TIME, request.silence_timeout.count());
    Set(CURLOPT_TIMEOUT, request.total_timeout.count());
    Set(CURLOPT_NOSIGNAL, 1L);
    Set(CURLOPT_QUICK_EXIT, 1L);  // Giving up must not wait for a name lookup that hangs.
    Set(CURLOPT_BUFFERSIZE, kReceiveBufferBytes);
    Set(CURLOPT_ERRORBUFFER, error_text_.data());
    Set(CURLOPT_WRITEFUNCTION, &Transfer::OnBody);
    Set(CURLOPT_WRITEDATA, this);
    curl_multi_add_handle(pool_, easy_.get());
  }
  Transfer(const Transfer&) = delete;
  Transfer& operator=(const Transfer&) = delete;
  ~Transfer() { curl_multi_remove_handle(pool_, easy_.get()); }

  HttpResponse Run(const std::stop_token& stop) {
    const std::stop_callback wake(stop, [this] { curl_multi_wakeup(pool_); });
    while (true) {
      ThrowIfStopped(stop);
      int count = 0;
      if (const CURLMcode code = curl_multi_perform(pool_, &count); code != CURLM_OK) {
        throw Error("libcurl failed: {}", curl_multi_strerror(code));
      }
      if (const CURLMsg* done = curl_multi_info_read(pool_, &count)) {
        return Finish(done->data.result);
      }
      curl_multi_poll(pool_, nullptr, 0, /*timeout_ms=*/1000, nullptr);
    }
  }

 private:
  void Set(CURLoption option, auto value) { curl_easy_setopt(easy_.get(), option, value); }

  static size_t OnBody(char* data, size_t, size_t size, void* context) {
    auto& self = *static_cast<Transfer*>(context);
    try {
      if (self.response_.status == 0) self.ReadHead();
      if (self.response_.status / 100 == 2) {
        self.request_.on_body(self.response_, {data, size});
      } else if (self.response_.error_body.size() < kMaxErrorBytes) {
        self.response_.error_body.append(data, size);
      }
      return size;
    } catch (...) {
      self.body_failure_ = std::current_exception();  // It must not unwind through C.
      return CURL_WRITEFUNC_ERROR;
    }
  }

  void ReadHead() {
    long status = 0;
    curl_easy_getinfo(easy_.get(), CURLINFO_RESPONSE_CODE, &status);
    response_.status = static_cast<int>(status);
    curl_header* header = nullptr;
    while ((header = curl_easy_nextheader(easy_.get(), CURLH_HEADER, -1, header)) != nullptr) {
      std::string name = header->name;
      std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
      response_.headers[name] = header->value;
    }
  }

  HttpResponse Finish(CURLcode code) {
    if (body_failure_) std::rethrow_exception(body_failure_);
    if (code != CURLE_OK) {
      const char* cause = error_text_[0] != '\0' ? error_text_.data() : curl_easy_strerror(code);
      if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE) {
        throw Error("cannot trust {}: {}; SSL_CERT_FILE names the certificates to trust", origin_,
                    cause);
      }
      throw TransientError("the request to {} failed: {}", origin_, cause);
    }
    ReadHead();
    const char* target = nullptr;
    curl_easy_getinfo(easy_.get(), CURLINFO_REDIRECT_URL, &target);
    if (target != nullptr) response_.redirect_url = target;
    return response_;
  }

  CURLM* pool_;
  const HttpRequest& request_;
  std::string origin_;  // For messages too: the rest of a URL may hold a signature.
  std::array<char, CURL_ERROR_SIZE> error_text_{};
  HttpResponse response_;
  std::exception_ptr body_failure_;
  Owned<curl_slist, curl_slist_free_all> headers_;
  Owned<CURL, curl_easy_cleanup> easy_{curl_easy_init()};
};

}  // namespace

std::string HttpResponse::Header(const std::string& name) const {
  const auto found = headers.find(name);
  return found != headers.end() ? found->second : "";
}

std::string EscapeUrl(std::string_view text, std::string_view keep) {
  std::string escaped;
  for (const char c : text) {
    if (keep.find(c) != std::string_view::npos) {
      escaped += c;
    } else {
      escaped += Owned<char, curl_free>(curl_easy_escape(nullptr, &c, 1)).get();
    }
  }
  return escaped;
}

struct HttpClient::Connections {
  Owned<CURLM, curl_multi_cleanup> pool{curl_multi_init()};
};

HttpClient::HttpClient(Endpoint endpoint, std::stop_token stop)
    : endpoint_(std::move(endpoint)), stop_(std::move(stop)) {
  static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
  if (started != CURLE_OK) throw Error("libcurl cannot start: {}", curl_easy_strerror(started));
  connections_ = std::make_unique<Connections>();
}

HttpClient::~HttpClient() = default;

HttpResponse HttpClient::Send(const HttpRequest& request) {
  std::string url = request.url;
  for (int redirects = 0; redirects <= kMaxRedirects; ++redirects) {
    HttpResponse response = Transfer(connections_->pool.get(), request, url, endpoint_).Run(stop_);
    if (response.redirect_url.empty()) return response;
    if (request.on_redirect && !request.on_redirect(response)) return response;
    url = response.redirect_url;
  }
  throw Error("{} redirects more than {} times", request.url, kMaxRedirects);
}

}  // namespace sluice
