#include "octile/compiler/layout/assignment.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "octile/compiler/support/overloaded.h"

namespace octile::layout {

using namespace ir;

namespace {

// Nodes are the kernel's values, then its variables.
class Graph {
 public:
  Graph(const Kernel& kernel, const Facts& facts, const Contiguity& contiguity, int warps,
        const Target& target)
      : kernel_(kernel),
        facts_(facts),
        contiguity_(contiguity),
        target_(target),
        warps_(warps),
        nodes_(kernel.values.size() + kernel.variables.size()) {}

  void add(const Region& region) {
    for (const Operation& operation : region) {
      add(operation);
      const int outer = std::exchange(depth_, depth_ + (is_loop(operation) ? 1 : 0));
      for (const Region* inner : regions_of(operation)) add(*inner);
      depth_ = outer;
    }
  }

  void add(const Operation& operation) {
    const int result = operation.result;
    if (has_layout(result)) members_.push_back(result);
    std::visit(Overloaded{
                   [&](const Elementwise& op) { follow(result, op.operands); },
                   [&](const Scan& op) { follow(result, {op.input}); },
                   [&](const Reduce& op) { add_reduction(op.input, result); },
                   [&](const Transpose& op) { add_transpose(op.input, result); },
                   [&](const Slice& op) { add_slice(op, result); },
                   [&](const Dot&) { products_.push_back(result); },
                   [&](const Mma& op) { add_mma(op); },
                   [&](const AsyncLoad&) { copies_.push_back(&operation); },
                   [&](const Load&) { add_access(result, operation); },
                   [&](const Store& op) { add_access(op.value, operation); },
                   [&](const Atomic& op) { add_access(op.value, operation); },
                   [&](const Gather& op) { add_gather(op, result); },
                   [&](const Declare& op) {
                     members_.push_back(variable(op.variable));
                     follow(variable(op.variable), {op.initial});
                   },
                   [&](const Read& op) { follow(variable(op.variable), {result}); },
                   [&](const Write& op) { follow(variable(op.variable), {op.value}); },
                   [](const auto&) {},
               },
               operation.instruction);
  }

  std::vector<LayoutPointer> solve() {
    std::vector<LayoutPointer> layouts(nodes_.size());
    std::erase_if(products_, [&](int node) { return !has_layout(node); });
    for (const int node : products_) {
      layouts[node] = share(RegisterLayout::accumulator(type(node).shape, warps_));
    }
    spread(products_, layouts);
    for (const int node : left_operands_) {
      if (layouts[node]) continue;
      layouts[node] = share(RegisterLayout::accumulator(type(node).shape, warps_));
      spread({node}, layouts);
    }

    for (const Operation* copy : copies_) seed_addresses(*copy, layouts);

    std::ranges::sort(members_, {}, [&](int node) {
      // Among equals a loaded tile comes first, since its rows are known to lie along memory.
      return std::tuple(-type(node).shape.size(), !nodes_[node].is_accessed, node);
    });
    for (const int node : members_) {
      if (!layouts[node]) seed_blocked(node, layouts);
    }
    return layouts;
  }

 private:
  struct Edge {
    int to;
    std::function<LayoutPointer(const LayoutPointer&)> derive;  // may give null
  };
  // An access through a pointer.
  struct Stream {
    int axis, vector;
    bool loads;
    int depth;  // how many loops it is in
  };
  struct Node {
    std::vector<Edge> edges;
    std::vector<Stream> streams;
    bool is_accessed = false;  // in global memory
    bool is_transposed = false;
  };

  int variable(VariableId id) const { return static_cast<int>(kernel_.values.size()) + id; }
  const Type& type(int node) const {
    return node < variable(0) ? kernel_.values[node] : kernel_.variables[node - variable(0)];
  }
  bool has_layout(int node) const {
    return node != kNone && (node >= variable(0) || !facts_.is_positional(node));
  }

  void connect(int from, Edge edge) {
    if (has_layout(from) && has_layout(edge.to)) nodes_[from].edges.push_back(std::move(edge));
  }

  // Each operand is `lead`'s equal, or is broadcast to it.
  void follow(int lead, const std::vector<int>& operands) {
    for (const int operand : operands) {
      if (operand == kNone) continue;
      const Shape shape = type(operand).shape;
      if (shape == type(lead).shape) {
        connect(lead, {operand, std::identity()});
        connect(operand, {lead, std::identity()});
      } else {
        connect(lead, {operand, [=](const auto& from) { return share(from->collapsed(shape)); }});
      }
    }
  }

  void add_access(int tile, const Operation& operation) {
    nodes_[tile].is_accessed = true;
    const Access& access = *access_of(operation);
    if (has_tile_of_pointers(kernel_, access)) {
      const int axis = contiguity_.memory_axis(access);
      const bool is_single = operation.as<Atomic>() && !adds_vectors(kernel_, operation, target_);
      const int vector = is_single ? 1 : contiguity_.vector_length(access, axis);
      nodes_[tile].streams.push_back({axis, vector, operation.as<Load>() != nullptr, depth_});
    }
    follow(tile, operands_of(operation));
  }

  // A left operand that is computed from no product is best computed where the tensor cores read
  // it.
  void add_mma(const Mma& op) {
    products_.push_back(variable(op.accumulator));
    const auto* a = std::get_if<ValueId>(&op.a);
    if (a != nullptr && has_layout(*a) && size_of(type(*a).element) == 2)
      left_operands_.push_back(*a);
  }

  void add_reduction(int input, int result) {
    connect(input, {result, [shape = type(result).shape](const LayoutPointer& from) {
                      return crosses_warps(*from, shape) ? nullptr : share(from->collapsed(shape));
                    }});
  }

  // It may turn out to need shuffles alone, if the layout stays.
  void add_gather(const Gather& op, int result) {
    follow(result, {op.places, type(op.input).shape == type(result).shape ? op.input : kNone});
  }

  void add_transpose(int input, int result) {
    const auto flip = [](const LayoutPointer& from) { return share(from->transposed()); };
    connect(input, {result, flip});
    connect(result, {input, flip});
    nodes_[result].is_transposed = true;
  }

  void add_slice(const Slice& op, int result) {
    connect(op.input, {result, [op, shape = type(result).shape](const LayoutPointer& from) {
                         auto sliced = from->sliced({op.row, op.column}, shape);
                         return sliced ? share(std::move(*sliced)) : nullptr;
                       }});
  }

  // Returns every node that it reached.
  std::vector<int> spread(std::vector<int> reached, std::vector<LayoutPointer>& layouts) const {
    for (std::size_t i = 0; i < reached.size(); ++i) {
      const int node = reached[i];
      for (const Edge& edge : nodes_[node].edges) {
        if (layouts[edge.to]) continue;
        layouts[edge.to] = edge.derive(layouts[node]);
        if (layouts[edge.to]) reached.push_back(edge.to);
      }
    }
    return reached;
  }

  // Indices and masks are best computed in the threads that copy their elements.
  void seed_addresses(const Operation& copy, std::vector<LayoutPointer>& layouts) const {
    const SharedView& view = copy.as<AsyncLoad>()->destination;
    const Type tile{kernel_.buffers[view.buffer].tile.element, view.stored};
    for (const int node : operands_of(copy)) {
      if (!has_layout(node) || layouts[node]) continue;
      layouts[node] = share(RegisterLayout::of_copy(tile, warps_).collapsed(type(node).shape));
      spread({node}, layouts);
    }
  }

  // A trial shows which accesses the layout will serve; the real one then suits them.
  void seed_blocked(int seed, std::vector<LayoutPointer>& layouts) const {
    const Shape shape = type(seed).shape;
    std::vector<LayoutPointer> trial = layouts;
    trial[seed] = share(RegisterLayout::blocked(shape, warps_, 1));
    std::vector<int> peers = spread({seed}, trial);
    std::erase_if(peers, [&](int node) { return type(node).shape.size() != shape.size(); });

    std::vector<Stream> streams;
    for (const int node : peers) {
      const bool is_flipped = *trial[node] != *trial[seed];
      for (Stream stream : nodes_[node].streams) {
        if (is_flipped) stream.axis = 1 - stream.axis;
        streams.push_back(stream);
      }
    }
    layouts[seed] = share(streams.empty() ? for_tensors(shape, peers)
                                          : for_stream(shape, deciding(streams), peers, layouts));
    spread({seed}, layouts);
  }

  RegisterLayout for_tensors(Shape shape, const std::vector<int>& peers) const {
    int vector = 0;
    bool both_ways = false;
    for (const int node : peers) {
      const int widest = widest_vector(type(node).element);
      if (nodes_[node].is_accessed) vector = vector == 0 ? widest : std::min(vector, widest);
      both_ways |= nodes_[node].is_transposed;
    }
    return RegisterLayout::blocked(shape, warps_, vector == 0 ? widest_vector(f32) : vector,
                                   both_ways);
  }

  // Those in the innermost loops decide. Single elements coalesce only if neighbours lie in
  // neighbouring lanes. But the L1 cache serves a thread's next loads from the same lines, so such
  // loads give way to vectors.
  static Stream deciding(std::vector<Stream> streams) {
    const int deepest = std::ranges::max(streams, {}, &Stream::depth).depth;
    std::erase_if(streams, [&](const Stream& stream) { return stream.depth < deepest; });
    const auto gives_way = [](const Stream& stream) { return stream.vector == 1 && stream.loads; };
    if (!std::ranges::all_of(streams, gives_way)) std::erase_if(streams, gives_way);
    const int axis = streams[0].axis;
    std::erase_if(streams, [&](const Stream& stream) { return stream.axis != axis; });
    return std::ranges::min(streams, {}, &Stream::vector);
  }

  // A row that is broadcast to a larger tile too, as RoPE's angles are, need not be converted.
  RegisterLayout for_stream(Shape shape, const Stream& stream, const std::vector<int>& peers,
                            const std::vector<LayoutPointer>& layouts) const {
    for (const int node : peers) {
      for (const Edge& edge : nodes_[node].edges) {
        const LayoutPointer& row = layouts[edge.to];
        if (row && row->shape() == Shape{1, shape.columns} && shape.rows > 1 && stream.axis == 1 &&
            row->thread_bits()[0] == Coordinate{0, stream.vector}) {
          return row->stacked(shape.rows);
        }
      }
    }
    return RegisterLayout::blocked_along(stream.axis, shape, warps_, stream.vector);
  }

  const Kernel& kernel_;
  const Facts& facts_;
  const Contiguity& contiguity_;
  const Target& target_;
  int warps_;
  int depth_ = 0;
  std::vector<Node> nodes_;
  std::vector<int> members_, products_, left_operands_;
  std::vector<const Operation*> copies_;
};

}  // namespace

Assignment::Assignment(const Kernel& kernel, const Facts& facts, const Contiguity& contiguity,
                       const Region& body, int warps, const Target& target)
    : value_count_(static_cast<int>(kernel.values.size())) {
  Graph graph(kernel, facts, contiguity, warps, target);
  graph.add(body);
  layouts_ = graph.solve();
}

bool crosses_warps(const RegisterLayout& input, Shape result) {
  return (result.rows == 1 && input.spans_warps(0)) ||
         (result.columns == 1 && input.spans_warps(1));
}

}  // namespace octile::layout
