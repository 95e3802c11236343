#include "octile/runtime/device/cuda/cuda_stream.h"

#include <list>
#include <string>

#include "octile/runtime/device/cuda/cuda_module.h"

namespace octile::cuda {
namespace {

constexpr std::size_t kLargestStagedBytes = 8 << 20, kMostStagedBytes = 64 << 20,
                      kMostStagedUploads = 4096;

class CudaEvent final : public Event {
 public:
  CudaEvent(std::shared_ptr<const Card> card, StreamHandle stream) : event_(std::move(card)) {
    const Driver& driver = event_.driver();
    driver.check(driver.cuEventCreate(event_.out(), 0), "creating an event");
    driver.check(driver.cuEventRecord(event_.get(), stream), "recording an event");
  }

  [[nodiscard]] double milliseconds_since(const Event& earlier) const override {
    const Driver& driver = event_.driver();
    driver.check(driver.cuEventSynchronize(event_.get()), "the work on the GPU");
    float elapsed = 0;
    const EventHandle start = static_cast<const CudaEvent&>(earlier).event_.get();
    driver.check(driver.cuEventElapsedTime(&elapsed, start, event_.get()), "reading a timer");
    return elapsed;
  }
  [[nodiscard]] EventHandle handle() const { return event_.get(); }

 private:
  Owned<EventHandle, &Api::cuEventDestroy> event_;
};

class CudaStream final : public Stream {
 public:
  CudaStream(std::shared_ptr<const Card> card, bool dependent_launch)
      : stream_(std::move(card)), dependent_launch_(dependent_launch) {
    const Driver& driver = stream_.driver();
    driver.check(driver.cuStreamCreate(stream_.out(), kStreamNonBlocking), "creating a stream");
    handle_ = stream_.get();
  }
  CudaStream(std::shared_ptr<const Card> card, bool dependent_launch, ForeignStream foreign)
      : stream_(std::move(card)),
        handle_(static_cast<StreamHandle>(foreign.handle)),
        dependent_launch_(dependent_launch),
        capturing_(foreign.is_capturing) {}
  ~CudaStream() override {
    if (!staged_.empty()) stream_.driver().cuStreamSynchronize(handle_);
  }

  void launch(const Module& module, const ir::Launch& launch) override {
    if (launch.is_empty()) return;
    static_cast<const CudaModule&>(module).launch(handle_, launch,
                                                  dependent_launch_ && follows_kernel_);
    follows_kernel_ = true;
  }
  void end_overlap() override { follows_kernel_ = false; }
  void zero(void* device, std::size_t bytes) override {
    if (bytes == 0) return;
    enqueue("clearing GPU memory", &Api::cuMemsetD8Async, address_of(device), 0, bytes);
  }
  void copy(void* to_device, const void* from_device, std::size_t bytes) override {
    if (bytes == 0) return;
    enqueue("copying on the GPU", &Api::cuMemcpyDtoDAsync, address_of(to_device),
            address_of(from_device), bytes);
  }

  // The driver may read the source late, and does if it is pinned or coherent. So a small upload,
  // which must not wait, goes from a copy that lasts until the next wait.
  void upload(void* device, const void* host, std::size_t bytes) override {
    require_not_capturing("upload");
    if (bytes == 0) return;
    const bool is_staged = bytes <= kLargestStagedBytes &&
                           staged_bytes_ + bytes <= kMostStagedBytes &&
                           staged_.size() < kMostStagedUploads;
    if (is_staged) {
      host = staged_.emplace_back(static_cast<const char*>(host), bytes).data();
      staged_bytes_ += bytes;
    }
    enqueue("copying to the GPU", &Api::cuMemcpyHtoDAsync, address_of(device), host, bytes);
    if (!is_staged) synchronize();
  }
  void download(void* host, const void* device, std::size_t bytes) override {
    require_not_capturing("download");
    if (bytes == 0) return;
    enqueue("copying from the GPU", &Api::cuMemcpyDtoHAsync, host, address_of(device), bytes);
    synchronize();
  }
  void synchronize() override {
    require_not_capturing("synchronise");
    enqueue("the work on the GPU", &Api::cuStreamSynchronize);
    staged_.clear();
    staged_bytes_ = 0;
  }
  std::unique_ptr<Event> mark() override {
    require_not_capturing("measure time");
    follows_kernel_ = false;
    return std::make_unique<CudaEvent>(stream_.card(), handle_);
  }

  std::unique_ptr<Graph> capture(const std::function<void()>& work) override {
    require_not_capturing("start a capture");
    Owned<GraphHandle, &Api::cuGraphDestroy> graph(stream_.card());
    const Driver& driver = stream_.driver();
    // Relaxed, so that the work may still load a kernel or grow a pool.
    driver.check(driver.cuStreamBeginCapture(handle_, kCaptureRelaxed), "starting a capture");
    capturing_ = true;
    follows_kernel_ = false;
    try {
      work();
    } catch (...) {
      end_capture(graph.out());
      throw;
    }
    driver.check(end_capture(graph.out()), "capturing a graph");
    return std::make_unique<CudaGraph>(*this, graph.get());
  }
  [[nodiscard]] bool is_capturing() const override { return capturing_; }
  [[nodiscard]] void* native_handle() const override { return handle_; }

  void wait_for(CudaStream& other) {
    const CudaEvent done(other.stream_.card(), other.handle_);
    follows_kernel_ = other.follows_kernel_ = false;
    const Driver& driver = stream_.driver();
    driver.check(driver.cuStreamWaitEvent(handle_, done.handle(), 0), "ordering two streams");
  }

 private:
  class CudaGraph final : public Graph {
   public:
    CudaGraph(CudaStream& stream, GraphHandle graph)
        : stream_(&stream), executable_(stream.stream_.card()) {
      const Driver& driver = executable_.driver();
      driver.check(driver.cuGraphInstantiateWithFlags(executable_.out(), graph, 0),
                   "instantiating a graph");
    }
    void replay() override {
      stream_->require_not_capturing("replay a graph");
      stream_->enqueue("replaying a graph", &Api::cuGraphLaunch, executable_.get());
    }

   private:
    CudaStream* stream_;
    Owned<ExecutableHandle, &Api::cuGraphExecDestroy> executable_;
  };

  // Calls a function, other than a launch, whose last parameter is the stream.
  void enqueue(std::string_view action, auto Api::* function, auto... arguments) {
    const Driver& driver = stream_.driver();
    follows_kernel_ = false;
    driver.check((driver.*function)(arguments..., handle_), action);
  }

  Result end_capture(GraphHandle* graph) {
    capturing_ = follows_kernel_ = false;
    return stream_.driver().cuStreamEndCapture(handle_, graph);
  }

  Owned<StreamHandle, &Api::cuStreamDestroy> stream_;  // empty if it is foreign
  StreamHandle handle_ = nullptr;
  bool dependent_launch_;
  bool follows_kernel_ = false;  // only a kernel can be overlapped
  bool capturing_ = false;
  // Unlike a deque, an empty list takes no memory, and each call from Python makes a stream.
  std::list<std::string> staged_;
  std::size_t staged_bytes_ = 0;
};

}  // namespace

std::unique_ptr<Stream> make_stream(std::shared_ptr<const Card> card, bool dependent_launch) {
  return std::make_unique<CudaStream>(std::move(card), dependent_launch);
}

void wait_for(Stream& stream, Stream& other) {
  dynamic_cast<CudaStream&>(stream).wait_for(dynamic_cast<CudaStream&>(other));
}

std::unique_ptr<Stream> make_stream(std::shared_ptr<const Card> card, bool dependent_launch,
                                    ForeignStream foreign) {
  return std::make_unique<CudaStream>(std::move(card), dependent_launch, foreign);
}

}  // namespace octile::cuda
