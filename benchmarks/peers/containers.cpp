// The work of benchmarks/containers.py, with the standard containers.
#include <algorithm>
#include <cstdint>
#include <queue>
#include <tuple>
#include <unordered_map>
#include <unordered_set>
#include <vector>

using std::int64_t;
using std::size_t;

extern "C" {

int64_t append(int64_t count) {
    std::vector<int64_t> items;
    for (int64_t i = 0; i < count; i++) items.push_back(i);
    return items[count / 2];
}

int64_t tally(const int64_t *keys, size_t count) {
    std::unordered_map<int64_t, int64_t> counts;
    for (size_t i = 0; i < count; i++) counts[keys[i]] += 1;
    int64_t found = 0;
    for (size_t i = 0; i < count; i++) {
        auto entry = counts.find(keys[i] + 1);
        found += entry == counts.end() ? 0 : entry->second;
    }
    return found;
}

struct PairHash {
    size_t operator()(const std::pair<int64_t, int64_t> &pair) const noexcept { return pair.first * 1000003 + pair.second; }
};

int64_t tally_pairs(const int64_t *keys, size_t count) {
    std::unordered_map<std::pair<int64_t, int64_t>, int64_t, PairHash> counts;
    for (size_t i = 0; i < count; i++) counts[{keys[i] & 255, keys[i] >> 8 & 255}] += 1;
    return counts.size();
}

int64_t distinct(const int64_t *keys, size_t count) {
    std::unordered_set<int64_t> seen;
    for (size_t i = 0; i < count; i++) seen.insert(keys[i]);
    return seen.size();
}

struct Event {
    int64_t kind;
};

int64_t hold(const int64_t *keys, size_t count, int64_t waiting) {
    using Row = std::tuple<double, int64_t, Event *>;
    std::priority_queue<Row, std::vector<Row>, std::greater<>> queue;
    std::vector<Event> events(waiting);
    int64_t total = 0;
    for (int64_t i = 0; i < waiting; i++) events[i].kind = i, queue.emplace(keys[i] * 0.5, i, &events[i]);
    for (size_t i = 0; i < count; i++) {
        auto [time, serial, event] = queue.top();
        queue.pop();
        total += event->kind;
        queue.emplace(time + keys[i] * 0.5, waiting + i, event);
    }
    return total;
}

static std::vector<int64_t> neighbours(int64_t key) {
    std::vector<int64_t> found;
    found.reserve(4);
    for (int64_t bit = 0; bit < 4; bit++)
        if (key >> bit & 1) found.push_back(key + bit);
    return found;
}

int64_t short_lists(const int64_t *keys, size_t count) {
    int64_t total = 0;
    for (size_t i = 0; i < count; i++)
        for (int64_t each : neighbours(keys[i])) total += each;
    return total;
}

int64_t median(const int64_t *keys, size_t count) {
    std::vector<int64_t> items(keys, keys + count);
    std::stable_sort(items.begin(), items.end());
    return items[count / 2];
}

int64_t look_up(const int64_t *keys, size_t count, int64_t size) {
    std::vector<int64_t> numbers(keys, keys + size);
    int64_t total = 0;
    for (size_t i = 0; i < count; i++) total += numbers[keys[i] & (size - 1)];
    return total;
}

int64_t paths(int64_t size) {
    std::vector<std::vector<int64_t>> grid(size, std::vector<int64_t>(size, 1));
    for (int64_t y = 1; y < size; y++)
        for (int64_t x = 1; x < size; x++) grid[y][x] = (grid[y - 1][x] + grid[y][x - 1]) & 0xFFFF;
    int64_t total = 0;
    for (auto &row : grid)
        for (int64_t each : row) total += each;
    return total;
}
}
