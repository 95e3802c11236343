#pragma once

#include <sys/types.h>

#include <string>

#include "cli/output.h"
#include "octile/runtime/io/file.h"

namespace octile::cli {

// A process that runs python/octile/_data, for what `datasets`, `transformers` and
// `huggingface_hub` do. Requests and replies are lines of JSON.
class PythonWorker {
 public:
  // `purpose` is for messages, as in "reading 'a.csv'".
  explicit PythonWorker(std::string purpose);
  PythonWorker(const PythonWorker&) = delete;
  PythonWorker& operator=(const PythonWorker&) = delete;
  ~PythonWorker();

  // Shows its progress, and throws its error.
  Json call(const std::string& function, const Json& arguments);

 private:
  void send_line(const std::string& line) const;
  Json receive();
  [[noreturn]] void reject_without_extra(const std::string& cause) const;

  std::string purpose_, python_, received_;
  io::Descriptor socket_;
  pid_t process_ = -1;
};

}  // namespace octile::cli
