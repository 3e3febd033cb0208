// Graph algorithms with checked indexing, so that values live across calls that may throw.
#include "buffer.h"

struct Edge {
  int from, to, weight;
};

template <typename T, typename Less> KERNEL void merge_sort(Buffer<T> &items, Less less) {
  size_t size = items.size();
  Buffer<T> merged(size);
  for (size_t run = 1; run < size; run *= 2) {
    for (size_t start = 0; start < size; start += 2 * run) {
      size_t middle = smaller(start + run, size), end = smaller(middle + run, size);
      for (size_t left = start, right = middle, out = start; out < end; out++) {
        bool take_right = left == middle || (right < end && less(items[right], items[left]));
        merged[out] = items[take_right ? right++ : left++];
      }
    }
    memcpy(items.begin(), merged.begin(), size * sizeof(T));
  }
}

template <typename T> class Heap {
public:
  explicit Heap(size_t capacity) : items_(capacity) {}
  bool empty() const { return size_ == 0; }

  void push(T item) {
    size_t place = size_++;
    for (; place && item < items_[(place - 1) / 2]; place = (place - 1) / 2)
      items_.at(place) = items_[(place - 1) / 2];
    items_.at(place) = item;
  }

  T pop() {
    T top = items_[0], last = items_[--size_];
    size_t place = 0;
    for (size_t child; (child = 2 * place + 1) < size_; place = child) {
      child += child + 1 < size_ && items_[child + 1] < items_[child];
      if (!(items_[child] < last)) break;
      items_[place] = items_[child];
    }
    items_[place] = last;
    return top;
  }

private:
  Buffer<T> items_;
  size_t size_ = 0;
};

class Graph {
public:
  static constexpr long UNREACHABLE = 1L << 40;

  KERNEL Graph(int vertices, int edges, uint64_t seed)
      : vertices_(vertices), edges_(edges), starts_(vertices + 1) {
    for (Edge &edge : edges_) {
      edge.from = next_random(&seed) % vertices, edge.to = next_random(&seed) % vertices;
      edge.weight = 1 + next_random(&seed) % 99;
      starts_.at(edge.from + 1)++;
    }
    merge_sort(edges_, [](const Edge &left, const Edge &right) { return left.from < right.from; });
    for (int vertex = 0; vertex < vertices; vertex++) starts_[vertex + 1] += starts_[vertex];
  }

  // Dijkstra's algorithm.
  KERNEL Buffer<long> distances_from(int source) const {
    struct Visit {
      long distance;
      int vertex;
      bool operator<(const Visit &other) const { return distance < other.distance; }
    };
    Buffer<long> distances(vertices_);
    Heap<Visit> pending(edges_.size() + 1);
    for (long &distance : distances) distance = UNREACHABLE;
    pending.push({distances.at(source) = 0, source});
    while (!pending.empty()) {
      Visit visit = pending.pop();
      if (visit.distance > distances[visit.vertex]) continue;
      for (int index = starts_[visit.vertex]; index < starts_[visit.vertex + 1]; index++) {
        const Edge &edge = edges_.at(index);
        if (visit.distance + edge.weight < distances.at(edge.to))
          pending.push({distances[edge.to] = visit.distance + edge.weight, edge.to});
      }
    }
    return distances;
  }

  // Floyd and Warshall's algorithm.
  KERNEL Buffer<long> all_distances() const {
    size_t n = vertices_;
    Buffer<long> table(n * n);
    for (size_t cell = 0; cell < n * n; cell++) table[cell] = cell % (n + 1) ? UNREACHABLE : 0;
    for (const Edge &edge : edges_) {
      long &direct = table.at(edge.from * n + edge.to);
      direct = smaller<long>(direct, edge.weight);
    }
    for (size_t via = 0; via < n; via++)
      for (size_t from = 0; from < n; from++)
        for (size_t to = 0; to < n; to++)
          table[from * n + to] = smaller(table[from * n + to], table[from * n + via] + table[via * n + to]);
    return table;
  }

  // Kruskal's algorithm, taking the edges as undirected.
  KERNEL long spanning_forest_weight() const {
    Buffer<int> order(edges_.size()), parents(vertices_);
    for (size_t index = 0; index < order.size(); index++) order[index] = static_cast<int>(index);
    for (int vertex = 0; vertex < vertices_; vertex++) parents[vertex] = vertex;
    merge_sort(order, [this](int a, int b) { return edges_.at(a).weight < edges_.at(b).weight; });
    auto root = [&](int vertex) {
      while (parents.at(vertex) != vertex) vertex = parents[vertex] = parents[parents[vertex]];
      return vertex;
    };
    long total = 0;
    for (int index : order) {
      int left = root(edges_[index].from), right = root(edges_[index].to);
      if (left != right) parents[left] = right, total += edges_[index].weight;
    }
    return total;
  }

  // Tarjan's algorithm, with its own stack in place of recursion.
  KERNEL int count_strong_components() const {
    Buffer<int> number(vertices_), lowest(vertices_), next_edge(vertices_), path(vertices_), open(vertices_);
    int visited = 0, depth = 0, opened = 0, components = 0;
    auto enter = [&](int vertex) {
      number[vertex] = lowest[vertex] = ++visited;
      next_edge[vertex] = starts_[vertex];
      path.at(depth++) = open.at(opened++) = vertex;
    };
    for (int start = 0; start < vertices_; start++) {
      if (!number[start]) enter(start);
      while (depth) {
        int vertex = path[depth - 1];
        if (next_edge[vertex] < starts_[vertex + 1]) {
          int target = edges_[next_edge[vertex]++].to;
          if (!number.at(target)) enter(target);
          else lowest[vertex] = smaller(lowest[vertex], number[target]);
          continue;
        }
        if (--depth) lowest[path[depth - 1]] = smaller(lowest[path[depth - 1]], lowest[vertex]);
        if (lowest[vertex] != number[vertex]) continue;
        // A finished vertex gets a number that can lower no other's.
        do number[open[--opened]] = INT32_MAX;
        while (open[opened] != vertex);
        components++;
      }
    }
    return components;
  }

  KERNEL Buffer<double> ranks(double damping, int rounds) const {
    Buffer<double> rank(vertices_);
    for (double &value : rank) value = 1;
    while (rounds--) {
      Buffer<double> received(vertices_);
      for (const Edge &edge : edges_)
        received.at(edge.to) += rank[edge.from] / (starts_[edge.from + 1] - starts_[edge.from]);
      for (int vertex = 0; vertex < vertices_; vertex++)
        rank[vertex] = 1 - damping + damping * received[vertex];
    }
    return rank;
  }

private:
  int vertices_;
  Buffer<Edge> edges_;
  Buffer<int> starts_;
};

int main() {
  constexpr int VERTICES = 120;
  Graph graph(VERTICES, 3 * VERTICES, 9);
  Buffer<long> table = graph.all_distances();
  uint64_t checksum = mix(graph.spanning_forest_weight(), graph.count_strong_components());
  int refused = 0;
  for (int source = 0; source < VERTICES + 20; source += 10) {
    try {
      Buffer<long> distances = graph.distances_from(source);
      require(!memcmp(distances.begin(), &table[source * VERTICES], VERTICES * sizeof(long)), "distances");
      for (long distance : distances) checksum = mix(checksum, distance);
    } catch (const Error &error) {
      refused += error.detail == source;
    }
  }
  require(refused == 2, "sources outside the graph");
  return report(mix_real(checksum, graph.ranks(0.85, 30)[7]));
}
