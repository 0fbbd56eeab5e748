// The network's weights, with zeros to whole vectors, and packed for the products.
#pragma once
#include <map>

#include "engine.h"
#include "product.h"

namespace eform::TARGET {

constexpr int RADIAL_SIZE = 32, MAX_DEGREE = 8, PERIODS = 7, GROUPS = 32;

// The widths and the channels include their padding, which is alike for all instruction sets.
struct Shape {
    int32_t blocks, unpadded_width, width, edge_width, channels, degree, cell_mean;

    static Shape of(const eform_network& network) {
        const auto [blocks, width, edge, channels, degree, cell_mean] = network;
        require(std::min({blocks, width, edge, channels, degree}) > 0 && degree <= MAX_DEGREE,
                "the engine takes positive sizes, and angles up to degree 8");
        return {blocks, width,    whole(width, 16), whole(edge, 16), whole(channels, 8),
                degree, cell_mean};
    }

    int hidden_width() const { return 2 * width; }
    int invariants() const { return degree * channels; }
    int harmonics() const { return degree * (degree + 2); }
};

// Weights that are looked up or added, not multiplied.
struct Table {
    Rows rows;
    int64_t offset = 0;

    Rows repeated() const { return {rows.data, 0}; }
    Rows gradient(float* gradients) const { return {gradients + offset, rows.stride}; }
};

struct BlockWeights {
    Layer receive, send, edge_in, angle_in, angle_out, edge_hidden, edge_out;
    Layer atom_in, total_in, state_in, atom_out;
    Table receive_bias, atom_bias;
};

// Calls visit(atomic number, row of `table_embedding`) for its period and its column, as in
// `bases.periodic_table`.
template <class Visit>
void each_table_entry(Visit visit) {
    constexpr int NOBLE_GASES[] = {0, 2, 10, 18, 36, 54, 86, 118};
    for (int period = 0; period < PERIODS; period++) {
        const int first = NOBLE_GASES[period] + 1, last = NOBLE_GASES[period + 1];
        for (int number = first; number <= last; number++) {
            const bool s_block = number - first < 2 && number != 2;
            visit(number, period);
            visit(number, PERIODS + (s_block ? number - first : GROUPS - 1 - (last - number)));
        }
    }
}

class Weights {
    // A rectangle of a given tensor.
    struct Part {
        int64_t offset, stride;
        int rows, columns;

        Part slice(int first, int count) const { return {offset + first, stride, rows, count}; }
    };
    // Where a part lies among the padded weights, and so among their gradients.
    struct Place {
        Part given;
        int64_t offset, stride;
    };
    Arena arena;
    std::map<std::string, Part> unused;
    std::vector<Place> places;
    std::vector<float> padded;
    Part periodic_table;
    const float* values;

    Part take(const std::string& name, int rows, int columns) {
        const auto found = unused.extract(name);
        if (!found || found.mapped().rows != rows || found.mapped().columns != columns)
            throw std::invalid_argument("the weight " + name + " is missing, or has another shape");
        return found.mapped();
    }

    // Each of the part's `groups` of columns is padded by itself. The next call overwrites it.
    Rows pad(Part part, int rows, int columns, int groups = 1) {
        padded.assign(int64_t(rows) * columns, 0.f);
        for (int group = 0; group < groups; group++) {
            const Part own = part.slice(part.columns / groups * group, part.columns / groups);
            const int first = columns / groups * group;
            places.push_back({own, count + first, columns});
            for (int64_t row = 0; row < own.rows; row++)
                std::copy_n(values + own.offset + row * own.stride, own.columns,
                            &padded[row * columns + first]);
        }
        count += padded.size();
        return {padded.data(), columns};
    }

    Table table(Part part, int rows, int columns) {
        const Table next{arena.rows(rows, columns), count};
        std::copy_n(pad(part, rows, columns).data, int64_t(rows) * columns, next.rows.data);
        return next;
    }

    Layer layer(Part part, int outputs, int inputs, int groups = 1) {
        const int64_t offset = count;
        const Rows matrix = pad(part, outputs, inputs, groups);
        return {{arena, matrix, inputs, outputs, true, bf16},
                {arena, matrix, outputs, inputs, false, bf16},
                offset};
    }

    void add_block(const eform_network& network) {
        const std::string prefix = "blocks." + std::to_string(blocks.size()) + ".";
        auto own = [&](const char* name, int rows, int columns) {
            return take(prefix + name, rows, columns);
        };
        const int a = network.width, e = network.edge_width, c = network.angle_channels;
        const int atom = shape.width, edge = shape.edge_width, hidden = shape.hidden_width();
        BlockWeights& block = blocks.emplace_back();
        block.receive = layer(own("receive.weight", e, a), edge, atom);
        block.receive_bias = table(own("receive.bias", 1, e), 1, edge);
        block.send = layer(own("send.weight", e, a), edge, atom);
        block.edge_in = layer(own("edge_in.weight", e, e), edge, edge);
        block.angle_in = layer(own("angle_in.weight", c, e), shape.channels, edge);
        block.angle_out = layer(own("angle_out.weight", e, c * shape.degree), edge,
                                shape.invariants(), shape.degree);
        block.edge_hidden = layer(own("edge_hidden.weight", e, e), edge, edge);
        block.edge_out = layer(own("edge_out.weight", e, e), edge, edge);
        const Part atom_in = own("atom_in.weight", 2 * a, a + e);
        block.atom_in = layer(atom_in.slice(0, a), hidden, atom);
        block.total_in = layer(atom_in.slice(a, e), hidden, edge);
        block.atom_bias = table(own("atom_in.bias", 1, 2 * a), 1, hidden);
        block.atom_out = layer(own("atom_out.weight", a, 2 * a), atom, hidden);
        if (shape.cell_mean) block.state_in = layer(own("state_in.weight", 2 * a, a), hidden, atom);
    }

public:
    Shape shape{};
    bool bf16 = false;
    int64_t count = 0;  // with the padding
    Table elements, readout_bias, readout, offsets, core_radii;
    Layer radius_embedding, edge_embedding, readout_hidden;
    std::vector<BlockWeights> blocks;

    void set(const eform_weights& given, bool in_bf16 = false) {
        shape = Shape::of(given.network), count = 0, values = given.values, bf16 = in_bf16;
        arena.reset(), unused.clear(), places.clear(), blocks.clear();
        for (int64_t index = 0, offset = 0; index < given.count; index++) {
            const auto& [name, rows, columns] = given.tensors[index];
            unused[{name, std::find(name, name + sizeof name, 0)}] = {offset, columns, int(rows),
                                                                      int(columns)};
            offset += rows * columns;
        }
        const int a = given.network.width, e = given.network.edge_width;
        const int atom = shape.width, edge = shape.edge_width;
        elements = table(take("element_embedding", EFORM_ELEMENTS, a), EFORM_ELEMENTS, atom);
        periodic_table = take("table_embedding", PERIODS + GROUPS, a);
        each_table_entry([&](int number, int row) {
            for (int n = 0; n < a; n++)
                elements.rows[number][n] += values[periodic_table.offset + row * a + n];
        });
        radius_embedding =
            layer(take("radius_embedding.weight", a, RADIAL_SIZE), atom, RADIAL_SIZE);
        edge_embedding = layer(take("edge_embedding.weight", e, RADIAL_SIZE), edge, RADIAL_SIZE);
        readout_hidden = layer(take("readout_hidden.weight", a, a), atom, atom);
        readout_bias = table(take("readout_hidden.bias", 1, a), 1, atom);
        readout = table(take("readout", 1, a), 1, atom);
        offsets = table(take("offsets", 1, EFORM_ELEMENTS), 1, 128);
        core_radii = table(take("core_radii", 1, EFORM_ELEMENTS), 1, 128);
        while (int(blocks.size()) < shape.blocks) add_block(given.network);
        require(unused.empty(), "there are more weights than the network's settings call for");
    }

    // Adds the padded weights' gradients to those of the given tensors.
    void add_unpadded(float* own, float* given) const {
        for (const auto& [part, offset, stride] : places)
            for (int row = 0; row < part.rows; row++) {
                float* to = given + part.offset + row * part.stride;
                std::transform(to, to + part.columns, own + offset + row * stride, to, std::plus());
            }
        each_table_entry([&](int number, int row) {
            float* to = given + periodic_table.offset + row * periodic_table.stride;
            std::transform(to, to + periodic_table.columns, elements.gradient(own)[number], to,
                           std::plus());
        });
    }
};

}  // namespace eform::TARGET
