// The Nequix network and its gradient, in float32, vectorised over channels.
// kernels.py fills in the two marked places, and weights.py lays out the weights.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <iterator>
#include <vector>

namespace {

// SIZES

#ifdef __AVX512F__
constexpr int WIDTH = 16;
#else
constexpr int WIDTH = 8;
#endif
constexpr int BLOCK = 8;  // atoms whose messages are held at once, to stay in the cache
constexpr float SILU_GAIN = 1.6765620f;  // e3nn's factor for a mean square of one

using Vector = float __attribute__((vector_size(4 * WIDTH)));
// A value, and its gradient in x, y and z.
using Dual = float __attribute__((vector_size(16)));
using Widths = std::array<int, DEGREES>;              // channels of each degree
using Rows = std::array<float*, DEGREES>;             // one atom's features of each degree

inline Vector& at(float* p) { return *reinterpret_cast<Vector*>(p); }
inline const Vector& at(const float* p) { return *reinterpret_cast<const Vector*>(p); }

inline Dual times(Dual a, Dual b) { return a[0] * b + b[0] * a * Dual{0, 1, 1, 1}; }

inline float total(Vector v) {
    const Dual* quarters = reinterpret_cast<const Dual*>(&v);
    Dual sum = {};
    for (int i = 0; i < WIDTH / 4; i++) sum += quarters[i];
    return sum[0] + sum[1] + sum[2] + sum[3];
}

struct Edge {
    Dual Y[DEGREES * DEGREES], length, gradient;
    float basis[4], basis_slope[4];  // of the four B-splines that are not zero here
    int knot, sender;
};

struct Spline {
    const float* row;
    int stride;
    Vector b[4], s[4];

    Spline(const float* table, int columns, const Edge& edge)
        : row(table + edge.knot * columns), stride(columns) {
#pragma GCC unroll 4
        for (int i = 0; i < 4; i++) b[i] = edge.basis[i] - Vector{}, s[i] = edge.basis_slope[i] - Vector{};
    }
    Vector sum(const Vector* f, int c) const {
        const float* p = row + c;
        return f[0] * at(p) + f[1] * at(p + stride) + f[2] * at(p + 2 * stride) +
               f[3] * at(p + 3 * stride);
    }
    Vector value(int column) const { return sum(b, column); }
    Vector slope(int column) const { return sum(s, column); }
};

inline void add_gradient(Edge& edge, const Vector* dY, Vector dr) {
    for (int axis = 1; axis <= 3; axis++) {
        Vector sum = dr * edge.length[axis];
#pragma GCC unroll 32
        for (int j = 1; j < DEGREES * DEGREES; j++) sum += dY[j] * edge.Y[j][axis];
        edge.gradient[axis] += total(sum);
    }
}

#define FORWARD_ARGUMENTS const float* table, const Edge& edge, Rows sent, Rows message
#define BACKWARD_ARGUMENTS const float* table, Edge& edge, Rows sent, Rows message, Rows d_sent

struct Shape {
    Widths inputs, messages, ungated, outputs;
    void (*forward)(FORWARD_ARGUMENTS);
    void (*backward)(BACKWARD_ARGUMENTS);
};

// KERNELS

// For each degree, a matrix with a row for each atom and component, and a column for each channel.
struct Features {
    Widths widths;
    std::array<std::vector<Vector>, DEGREES> data;

    void zero(int atoms, const Widths& channels) {
        widths = channels;
        for (int l = 0; l < DEGREES; l++) {
            data[l].clear();
            data[l].resize(size_t(atoms) * (2 * l + 1) * widths[l] / WIDTH);
        }
    }
    Rows operator[](size_t atom) {
        Rows rows;
        for (int l = 0; l < DEGREES; l++)
            rows[l] = reinterpret_cast<float*>(data[l].data()) + atom * (2 * l + 1) * widths[l];
        return rows;
    }
};

template <int ROWS, int VECTORS>
void multiply_tile(const float* a, const float* b, float* c, int inner, int columns) {
    Vector sum[ROWS * VECTORS] = {};
    for (int k = 0; k < inner; k++)
#pragma GCC unroll 16
        for (int t = 0; t < ROWS * VECTORS; t++)
            sum[t] += a[t / VECTORS * inner + k] * at(b + k * columns + t % VECTORS * WIDTH);
#pragma GCC unroll 16
    for (int t = 0; t < ROWS * VECTORS; t++)
        at(c + t / VECTORS * columns + t % VECTORS * WIDTH) += sum[t];
}

// c += a b
template <int ROWS = WIDTH / 2>
void multiply(const float* a, const float* b, float* c, int rows, int inner, int columns) {
    for (; rows >= ROWS; rows -= ROWS, a += ROWS * inner, c += ROWS * columns) {
        int j = 0;
        for (; j + 2 * WIDTH <= columns; j += 2 * WIDTH)
            multiply_tile<ROWS, 2>(a, b + j, c + j, inner, columns);
        if (j < columns) multiply_tile<ROWS, 1>(a, b + j, c + j, inner, columns);
    }
    if constexpr (ROWS > 1) multiply<ROWS / 2>(a, b, c, rows, inner, columns);
}

const float* take(const float*& weights, int count) { return (weights += count) - count; }

// Mixes channels within each degree. Both directions add to their result.
struct Linear {
    Widths in, out;
    std::array<const float*, DEGREES> matrix, transpose;

    Linear(const float*& weights, const Widths& in, const Widths& out) : in(in), out(out) {
        for (int l = 0; l < DEGREES; l++) {
            matrix[l] = take(weights, in[l] * out[l]);
            transpose[l] = take(weights, in[l] * out[l]);
        }
    }
    void forward(Rows x, Rows y, int atoms) const {
        for (int l = 0; l < DEGREES; l++)
            if (in[l] && out[l]) multiply(x[l], matrix[l], y[l], atoms * (2 * l + 1), in[l], out[l]);
    }
    void backward(Rows dx, Rows dy, int atoms) const {
        for (int l = 0; l < DEGREES; l++)
            if (in[l] && out[l])
                multiply(dy[l], transpose[l], dx[l], atoms * (2 * l + 1), out[l], in[l]);
    }
};

int sum(const Widths& widths) {
    int channels = 0;
    for (int width : widths) channels += width;
    return channels;
}

// The layer norm and the gate, for one atom.
struct Activation {
    const Shape& shape;
    std::array<const float*, DEGREES> gain;
    float share[DEGREES];  // of each degree's squares in the norm

    Activation(const float*& weights, const Shape& shape) : shape(shape) {
        const int degrees = DEGREES - std::count(shape.outputs.begin(), shape.outputs.end(), 0);
        for (int l = 0; l < DEGREES; l++) {
            gain[l] = take(weights, shape.ungated[l]);
            share[l] = 1.0f / ((2 * l + 1) * (2 * l + 1) * degrees);
        }
    }
    float dot(Rows a, Rows b, int l) const {
        Vector sum = {};
        for (int c = 0; c < (2 * l + 1) * shape.ungated[l]; c += WIDTH)
            sum += at(a[l] + c) * at(b[l] + c);
        return total(sum);
    }
    float inverse_norm(Rows h) const {
        float square = 1e-12f;
        for (int l = 0; l < DEGREES; l++) square += share[l] * dot(h, h, l);
        return 1 / std::sqrt(square);
    }
    static Vector sigmoid(Vector x) {
        for (int i = 0; i < WIDTH; i++) x[i] = std::exp(-x[i]);
        return 1 / (1 + x);
    }
    void forward(Rows h, Rows y) const {
        const float scale = inverse_norm(h);
        for (int l = 0, s = 0; l < DEGREES; l++)
            for (int c = 0, n = shape.outputs[l]; c < n; c += WIDTH, s += WIDTH) {
                const Vector x = scale * at(gain[0] + s) * at(h[0] + s);
                const Vector silu = SILU_GAIN * x * sigmoid(x);
                if (l == 0) at(y[0] + c) = silu;
                else
                    for (int i = c; i < (2 * l + 1) * n; i += n)
                        at(y[l] + i) = silu * scale * at(gain[l] + c) * at(h[l] + i);
            }
    }
    void backward(Rows h, Rows dh, Rows dy) const {
        const float scale = inverse_norm(h);
        for (int l = 0, s = 0; l < DEGREES; l++)
            for (int c = 0, n = shape.outputs[l]; c < n; c += WIDTH, s += WIDTH) {
                const Vector x = scale * at(gain[0] + s) * at(h[0] + s), p = sigmoid(x);
                Vector d_silu = {};
                if (l == 0) d_silu = at(dy[0] + c);
                else
                    for (int i = c; i < (2 * l + 1) * n; i += n) {
                        const Vector d = scale * at(gain[l] + c) * at(dy[l] + i);
                        d_silu += d * at(h[l] + i);
                        at(dh[l] + i) = d * SILU_GAIN * x * p;
                    }
                at(dh[0] + s) = d_silu * SILU_GAIN * p * (1 + x * (1 - p)) * scale * at(gain[0] + s);
            }
        float along = 0;  // the norm takes out any change along h itself
        for (int l = 0; l < DEGREES; l++) along += scale * scale * dot(h, dh, l);
        for (int l = 0; l < DEGREES; l++)
            for (int c = 0; c < (2 * l + 1) * shape.ungated[l]; c += WIDTH)
                at(dh[l] + c) -= along * share[l] * at(h[l] + c);
    }
};

struct Graph {
    int atoms;
    std::vector<Edge> edges;  // by receiver
    std::vector<int> first;   // each receiver's first edge
};

// Kept between calls, so that small cells pay for no allocation.
struct Workspace {
    Graph graph;
    Features sent[std::size(SHAPES)], ungated[std::size(SHAPES)], x, messages, d_sent, d_ungated;
};

struct Layer {
    const Shape& shape;
    const float* table;
    Linear send, mix, skip;
    Activation activation;

    Layer(const float*& weights, const Shape& shape)
        : shape(shape),
          table(take(weights, (INTERVALS + 4) * sum(shape.messages))),
          send(weights, shape.inputs, shape.inputs),
          mix(weights, shape.messages, shape.ungated),
          skip(weights, shape.inputs, shape.ungated),
          activation(weights, shape) {}

    // Replaces work.x by the layer's output.
    void forward(Workspace& work, int index) const {
        auto& [atoms, edges, first] = work.graph;
        Features &sent = work.sent[index], &h = work.ungated[index];
        sent.zero(atoms, shape.inputs);
        h.zero(atoms, shape.ungated);
        send.forward(work.x[0], sent[0], atoms);
        skip.forward(work.x[0], h[0], atoms);
        for (int start = 0; start < atoms; start += BLOCK) {
            const int count = std::min(BLOCK, atoms - start);
            work.messages.zero(count, shape.messages);
            for (int i = 0; i < count; i++)
                for (int e = first[start + i]; e < first[start + i + 1]; e++)
                    shape.forward(table, edges[e], sent[edges[e].sender], work.messages[i]);
            mix.forward(work.messages[0], h[start], count);
        }
        work.x.zero(atoms, shape.outputs);
        for (int i = 0; i < atoms; i++) activation.forward(h[i], work.x[i]);
    }

    // Replaces the output's gradient in work.x by the input's, and adds to the edges' gradients.
    void backward(Workspace& work, int index) const {
        auto& [atoms, edges, first] = work.graph;
        Features &sent = work.sent[index], &dh = work.d_ungated;
        dh.zero(atoms, shape.ungated);
        work.d_sent.zero(atoms, shape.inputs);
        for (int i = 0; i < atoms; i++) activation.backward(work.ungated[index][i], dh[i], work.x[i]);
        for (int start = 0; start < atoms; start += BLOCK) {
            const int count = std::min(BLOCK, atoms - start);
            work.messages.zero(count, shape.messages);
            mix.backward(work.messages[0], dh[start], count);
            for (int i = 0; i < count; i++)
                for (int e = first[start + i]; e < first[start + i + 1]; e++) {
                    const int j = edges[e].sender;
                    shape.backward(table, edges[e], sent[j], work.messages[i], work.d_sent[j]);
                }
        }
        if (index == 0) return;  // the species do not depend on the geometry
        work.x.zero(atoms, shape.inputs);
        send.backward(work.x[0], work.d_sent[0], atoms);
        skip.backward(work.x[0], dh[0], atoms);
    }
};

Edge make_edge(int sender, const double* vector, double cutoff) {
    Edge edge = {};
    edge.sender = sender;
    const double r = std::sqrt(vector[0] * vector[0] + vector[1] * vector[1] + vector[2] * vector[2]);
    for (int a = 0; a < 3; a++) edge.length[1 + a] = vector[a] / r;
    edge.Y[0][0] = 1;
    for (int a = 1; a <= 3; a++) {
        Dual direction = -edge.length[a] * edge.length;
        direction[a] += 1;
        direction /= float(r);
        direction[0] = edge.length[a];
        edge.Y[a] = std::sqrt(3.0f) * direction;
    }
    higher_harmonics(edge.Y);

    const double density = INTERVALS / cutoff;
    edge.knot = int(r * density);
    const double t = r * density - edge.knot, u = 1 - t;
    const double basis[] = {u * u * u, 4 - 3 * t * t * (1 + u), 4 - 3 * u * u * (1 + t), t * t * t};
    const double slope[] = {-u * u, t * (3 * t - 4), u * (4 - 3 * u), t * t};
    for (int i = 0; i < 4; i++) {
        edge.basis[i] = basis[i] / 6;
        edge.basis_slope[i] = slope[i] * density / 2;
    }
    return edge;
}

}  // namespace

// Returns the energy less the species' offsets, and adds to forces [atoms, 3] and virial [3, 3].
// Pairs are (receiver, sender), each listed once; vectors point from receiver to sender.
extern "C" double evaluate(const float* weights, double cutoff, int atoms, const int64_t* species,
                           int pair_count, const int64_t* pairs, const double* vectors,
                           double* forces, double* virial) {
    static thread_local Workspace workspace;
    Workspace& work = workspace;
    auto& [atom_count, edges, first] = work.graph;
    atom_count = atoms;
    first.assign(atoms + 1, 0);
    for (int end = 0; end < 2 * pair_count; end++) first[pairs[end] + 1]++;
    for (int i = 0; i < atoms; i++) first[i + 1] += first[i];

    std::vector<int> next(first), slot(2 * pair_count);
    edges.resize(2 * pair_count);
    for (int end = 0; end < 2 * pair_count; end++) {
        const double *v = vectors + end / 2 * 3, sign = end % 2 ? -1 : 1;
        const double vector[] = {sign * v[0], sign * v[1], sign * v[2]};
        slot[end] = next[pairs[end]]++;
        edges[slot[end]] = make_edge(pairs[end ^ 1], vector, cutoff);
    }

    std::vector<Layer> layers;
    for (const Shape& shape : SHAPES) layers.emplace_back(weights, shape);
    const float* readout = weights;

    work.x.zero(atoms, SHAPES[0].inputs);
    for (int i = 0; i < atoms; i++) work.x[i][0][species[i]] = 1;
    for (size_t n = 0; n < layers.size(); n++) layers[n].forward(work, n);
    double energy = 0;
    for (int i = 0; i < atoms; i++)
        for (int c = 0; c < work.x.widths[0]; c++) {
            float& feature = work.x[i][0][c];
            energy += double(readout[c]) * feature;
            feature = readout[c];
        }
    for (int n = layers.size() - 1; n >= 0; n--) layers[n].backward(work, n);

    for (int p = 0; p < pair_count; p++) {
        const Dual gradient = edges[slot[2 * p]].gradient - edges[slot[2 * p + 1]].gradient;
        for (int a = 0; a < 3; a++) {
            forces[3 * pairs[2 * p] + a] += gradient[1 + a];
            forces[3 * pairs[2 * p + 1] + a] -= gradient[1 + a];
            for (int b = 0; b < 3; b++) virial[3 * a + b] += gradient[1 + a] * vectors[3 * p + b];
        }
    }
    return energy;
}
