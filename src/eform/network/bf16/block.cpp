// `Block.forward` and its gradient. `kernel.py` gives the sizes in capitals to the compiler.
// The counts of nodes, of crystals and of each tile's edges are multiples of 8.
#include <cmath>
#include <vector>

#include "messages.h"

constexpr int HIDDEN = 2 * ATOM, INPUT = ATOM + EDGE, CHUNK = 128;

// As in `topology.py`.
struct Topology {
    Edges edges;
    const int32_t* batch;
    const float* weight;
};

// In the order of `joined_weights`.
struct Weights {
    EdgeWeights edges;
    float project[2 * EDGE][ATOM], project_bias[2 * EDGE];
    float state[HIDDEN][ATOM], in[HIDDEN][INPUT], in_bias[HIDDEN], out[ATOM][HIDDEN];
};

struct alignas(64) SavedAtom {
    bf16 input[INPUT], hidden[HIDDEN];  // the normalised atom, then its total; the SiLU's input
    float scale;
};
constexpr int SAVED_STRIDE = sizeof(SavedAtom) / sizeof(bf16);
using AtomRow = float[ATOM];

// One buffer that the forward pass leaves for the backward pass.
struct Saved {
    SavedAtom* atoms;
    SavedEdge* edges;
    bf16 (*states)[ATOM];

    Saved(void* buffer, int nodes, int edge_count) : atoms((SavedAtom*)buffer) {
        edges = (SavedEdge*)(atoms + nodes);
        states = (bf16(*)[ATOM])(edges + edge_count);
    }
};

extern "C" int64_t saved_bytes(int nodes, int edges, int crystals) {
    return nodes * sizeof(SavedAtom) + edges * sizeof(SavedEdge) + crystals * sizeof(bf16[ATOM]);
}

// Rows of zeros that start on a cache line.
template <int COLUMNS>
struct Zeros {
    struct alignas(64) Row {
        float values[COLUMNS];
    };
    std::vector<Row> rows;

    explicit Zeros(size_t count) : rows(count) {}
    auto data() { return &rows.data()->values; }
    float* operator[](size_t row) { return rows[row].values; }
};

template <class Work>
void in_chunks(int count, Work work) {
    const int share = (count + omp_get_max_threads() - 1) / omp_get_max_threads();
    const int size = std::min(CHUNK, (share + 7) / 8 * 8);
#pragma omp parallel for schedule(static)
    for (int first = 0; first < count; first += size) work(first, std::min(size, count - first));
}

extern "C" void forward(int threads, int nodes, int crystals, const Topology* graph,
                        const Weights* weights, void* buffer, const AtomRow* atoms,
                        const EdgeRow* edges, AtomRow* new_atoms, EdgeRow* new_edges) {
    omp_set_num_threads(threads);
    const Saved saved(buffer, nodes, graph->edges.start[nodes]);
    Zeros<EDGE> projection_rows(nodes), total(nodes);
    Zeros<ATOM> state(crystals);
    Zeros<HIDDEN> from_state(crystals);
    Projection* projections = (Projection*)projection_rows.data();

    const Factor<ATOM, 2 * EDGE> w_project(weights->project);
    in_chunks(nodes, [&](int first, int rows) {
        for (int node = first; node < first + rows; node++) {
            Lanes squares = {};
            for (int n = 0; n < ATOM; n += LANES)
                squares += load(atoms[node] + n) * load(atoms[node] + n);
            const float scale = 1 / std::sqrt(_mm512_reduce_add_ps(squares) / ATOM + 1e-6f);
            saved.atoms[node].scale = scale;
            for (int n = 0; n < ATOM; n += LANES)
                store(saved.atoms[node].input + n, load(atoms[node] + n) * scale);
        }
        w_project.apply({saved.atoms[first].input, SAVED_STRIDE}, rows, [&](int i, int n, Lanes x) {
            store((bf16*)&projections[first + i] + n, x + load(weights->project_bias + n));
        });
    });

    for (int node = 0; node < nodes; node++)
        for (int n = 0; n < ATOM; n += LANES)
            add(state[graph->batch[node]] + n,
                load(saved.atoms[node].input + n) * graph->weight[node]);
    const Factor<ATOM, HIDDEN> w_state(weights->state);
    in_chunks(crystals, [&](int first, int rows) {
        for (int n = 0; n < rows * ATOM; n += LANES)
            store(saved.states[first] + n, load(state[first] + n));
        w_state.apply({saved.states[first], ATOM}, rows, [&](int i, int n, Lanes x) {
            store(from_state[first + i] + n, x + load(weights->in_bias + n));
        });
    });

    pass_messages(nodes, graph->edges, weights->edges, edges, projections, saved.edges,
                  total.data(), new_edges);

    const Factor<INPUT, HIDDEN> w_in(weights->in);
    const Factor<HIDDEN, ATOM> w_out(weights->out);
    in_chunks(nodes, [&](int first, int rows) {
        SavedAtom* own = saved.atoms + first;
        alignas(64) bf16 hidden[CHUNK][HIDDEN];
        for (int i = 0; i < rows; i++)
            for (int n = 0; n < EDGE; n += LANES)
                store(own[i].input + ATOM + n, load(total[first + i] + n));
        w_in.apply({own->input, SAVED_STRIDE}, rows, [&](int i, int n, Lanes x) {
            x += load(from_state[graph->batch[first + i]] + n);
            store(own[i].hidden + n, x);
            store(hidden[i] + n, silu(x).value);
        });
        w_out.apply({*hidden, HIDDEN}, rows, [&](int i, int n, Lanes x) {
            store(new_atoms[first + i] + n, x + load(atoms[first + i] + n));
        });
    });
}

// `by_weights` has a zeroed copy for each thread.
extern "C" void backward(int threads, int nodes, int crystals, const Topology* graph,
                         const Weights* weights, void* buffer, const EdgeRow* edges,
                         const AtomRow* by_new_atoms, const EdgeRow* by_new_edges,
                         Weights* by_weights, AtomRow* by_atoms, EdgeRow* by_edges) {
    omp_set_num_threads(threads);
    const Saved saved(buffer, nodes, graph->edges.start[nodes]);
    auto own_sum = [&]() -> Weights& { return by_weights[omp_get_thread_num()]; };
    Zeros<EDGE> by_total(nodes), by_received(nodes), by_sent(size_t(threads) * nodes);
    Zeros<HIDDEN> by_from_state(size_t(threads) * crystals);
    Zeros<ATOM> by_state(crystals);
    AtomRow* by_normal = by_atoms;  // turned into `by_atoms` at the end

    const Factor<ATOM, HIDDEN> w_out({*weights->out, HIDDEN});
    const Factor<HIDDEN, INPUT> w_in({*weights->in, INPUT});
    in_chunks(nodes, [&](int first, int rows) {
        const SavedAtom* own = saved.atoms + first;
        const int own_crystals = omp_get_thread_num() * crystals;
        alignas(64) bf16 by_update[CHUNK][ATOM], hidden[CHUNK][HIDDEN], by_hidden[CHUNK][HIDDEN];
        for (int n = 0; n < rows * ATOM; n += LANES)
            store(*by_update + n, load(by_new_atoms[first] + n));
        w_out.apply({*by_update, ATOM}, rows, [&](int i, int n, Lanes x) {
            const Silu activation = silu(load(own[i].hidden + n));
            x *= activation.slope;
            store(hidden[i] + n, activation.value);
            store(by_hidden[i] + n, x);
            add(by_from_state[own_crystals + graph->batch[first + i]] + n, x);
        });
        add_gradient<CHUNK>(own_sum().out, {*by_update, ATOM}, {*hidden, HIDDEN}, rows);
        add_gradient<CHUNK>(own_sum().in, {*by_hidden, HIDDEN}, {own->input, SAVED_STRIDE}, rows);
        w_in.apply({*by_hidden, HIDDEN}, rows, [&](int i, int n, Lanes x) {
            store(n < ATOM ? by_normal[first + i] + n : by_total[first + i] + n - ATOM, x);
        });
    });

    const Factor<HIDDEN, ATOM> w_state({*weights->state, ATOM});
    in_chunks(crystals, [&](int first, int rows) {
        alignas(64) bf16 by_hidden[CHUNK][HIDDEN];
        Weights& sum = own_sum();
        for (int i = 0; i < rows; i++)
            for (int n = 0; n < HIDDEN; n += LANES) {
                Lanes x = {};
                for (int thread = 0; thread < threads; thread++)
                    x += load(by_from_state[thread * crystals + first + i] + n);
                store(by_hidden[i] + n, x);
                add(sum.in_bias + n, x);
            }
        add_gradient<CHUNK>(sum.state, {*by_hidden, HIDDEN}, {saved.states[first], ATOM}, rows);
        w_state.apply({*by_hidden, HIDDEN}, rows,
                      [&](int i, int n, Lanes x) { store(by_state[first + i] + n, x); });
    });

    pass_messages_back(
        nodes, graph->edges, weights->edges, edges, saved.edges, by_total.data(), by_new_edges,
        [&]() -> EdgeWeights& { return own_sum().edges; }, by_edges, by_received.data(),
        by_sent.data());

    const Factor<2 * EDGE, ATOM> w_project({*weights->project, ATOM});
    in_chunks(nodes, [&](int first, int rows) {
        const SavedAtom* own = saved.atoms + first;
        Weights& sum = own_sum();
        alignas(64) Projection by_projection[CHUNK];
        const Rows by_projections{by_projection->received, 2 * EDGE};
        for (int i = 0; i < rows; i++)
            for (int n = 0; n < EDGE; n += LANES) {
                Lanes received = load(by_received[first + i] + n), sent = {};
                for (int thread = 0; thread < threads; thread++)
                    sent += load(by_sent[size_t(thread) * nodes + first + i] + n);
                store(by_projection[i].received + n, received);
                store(by_projection[i].sent + n, sent);
                add(sum.project_bias + n, received);
            }
        add_gradient<CHUNK>(sum.project, by_projections, {own->input, SAVED_STRIDE}, rows);
        w_project.apply(by_projections, rows, [&](int i, int n, Lanes x) {
            x += load(by_state[graph->batch[first + i]] + n) * graph->weight[first + i];
            add(by_normal[first + i] + n, x);
        });
        for (int i = 0, node = first; i < rows; i++, node++) {
            Lanes products = {};
            for (int n = 0; n < ATOM; n += LANES)
                products += load(by_normal[node] + n) * load(own[i].input + n);
            const float along = _mm512_reduce_add_ps(products) / ATOM;
            for (int n = 0; n < ATOM; n += LANES) {
                const Lanes across = load(by_normal[node] + n) - along * load(own[i].input + n);
                store(by_atoms[node] + n, load(by_new_atoms[node] + n) + own[i].scale * across);
            }
        }
    });
}
