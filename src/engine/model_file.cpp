// Reads the safetensors file that `potential/file.py` writes. Nothing in it is trusted.
#include <algorithm>
#include <array>
#include <cerrno>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <memory>

#include "json.h"

namespace eform {
namespace {

constexpr int NEWEST_FORMAT = 3, MAX_COUNT = 1 << 16, MAX_MEMBERS = 256;
constexpr long MAX_BYTES = 1 << 30, MAX_HEADER_BYTES = 4 << 20;
constexpr double MAX_REACH = 100;  // Å; the search for a lone atom's neighbours goes this far

std::string read_bytes(const char* path) {
    const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path, "rb"), std::fclose);
    if (!file) throw std::invalid_argument(std::strerror(errno));
    const long size = std::fseek(file.get(), 0, SEEK_END) ? -1 : std::ftell(file.get());
    require(8 < size && size <= MAX_BYTES, "it is not a model file");
    std::rewind(file.get());
    std::string bytes(size, 0);
    require(long(std::fread(bytes.data(), 1, size, file.get())) == size, "it cannot be read");
    return bytes;
}

// zlib's.
uint32_t crc32(std::string_view bytes) {
    std::array<uint32_t, 256> table;
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t& entry = table[byte] = byte;
        for (int bit = 0; bit < 8; bit++) entry = entry >> 1 ^ (entry & 1 ? 0xEDB88320 : 0);
    }
    uint32_t sum = ~0u;
    for (const uint8_t byte : bytes) sum = table[(sum ^ byte) & 255] ^ sum >> 8;
    return ~sum;
}

// The digits after the first "crc32:" are the sum of the whole file with zeros in their place.
void verify_checksum(std::string& bytes) {
    const size_t mark = bytes.find("crc32:");
    require(mark < bytes.size() && mark + 14 <= bytes.size(), "it has lost its checksum");
    const std::string stored = bytes.substr(mark + 6, 8);
    std::fill_n(&bytes[mark + 6], 8, '0');
    char found[9];
    std::snprintf(found, sizeof found, "%08x", unsigned(crc32(bytes)));
    require(stored == found, "it is damaged: its checksum does not match");
}

eform_network read_network(const Json& settings) {
    auto count = [&](const char* key) { return int32_t(settings[key].integer(1, MAX_COUNT)); };
    const Json* cell_mean = settings.find("cell_mean");  // format 1 always had it
    require(!cell_mean || cell_mean->is("true") || cell_mean->is("false"),
            "its cell_mean is neither true nor false");
    return {count("blocks"),         count("width"),  count("edge_width"),
            count("angle_channels"), count("degree"), !cell_mean || cell_mean->is("true")};
}

float from_half(const char* bytes) {
    uint16_t bits;
    std::memcpy(&bits, bytes, 2);
    const int exponent = bits >> 10 & 31, fraction = bits & 1023;
    require(exponent < 31, "it holds a weight that is not finite");
    const float digits = exponent ? fraction + 1024 : fraction;
    const float size = std::ldexp(digits, std::max(exponent, 1) - 25);
    return bits >> 15 ? -size : size;
}

// The first member's tensors have no prefix, and the others' have "member_N/".
class Member {
    std::vector<eform_tensor> tensors;
    std::vector<float> values;

    // `unread` shrinks, so that tensors which overlap cannot ask for more than the file's size.
    void add(std::string_view name, const Json& entry, std::string_view data, int64_t& unread) {
        const std::vector<Json>&sizes = entry["shape"].items(),
              &ends = entry["data_offsets"].items();
        const int bytes = entry["dtype"].string() == "F16" ? 2 : 4;
        require((bytes == 2 || entry["dtype"].string() == "F32") &&
                    (sizes.size() == 1 || sizes.size() == 2) && ends.size() == 2 &&
                    name.size() < sizeof(eform_tensor::name),
                "it holds a tensor that is no weight of the network");
        eform_tensor& tensor = tensors.emplace_back();
        name.copy(tensor.name, name.size());
        tensor.rows = sizes.size() == 2 ? sizes[0].integer(1, MAX_BYTES) : 1;
        tensor.columns = sizes.back().integer(1, MAX_BYTES);
        const int64_t count = tensor.rows * tensor.columns, begin = ends[0].integer(0, MAX_BYTES);
        const int64_t end = ends[1].integer(begin, MAX_BYTES);
        unread -= end - begin;
        require(end - begin == bytes * count && end <= int64_t(data.size()) && unread >= 0,
                "it is cut short, or its tensors do not fit their places");
        for (int64_t at = begin; at < end; at += bytes) {
            if (bytes == 2) values.push_back(from_half(&data[at]));
            else std::memcpy(&values.emplace_back(), &data[at], 4);
        }
    }

public:
    Member(int index, const Json& contents, std::string_view data, int64_t& unread) {
        const std::string prefix = index ? "member_" + std::to_string(index) + "/" : "";
        for (size_t n = 0; n < contents.names().size(); n++) {
            std::string_view name = contents.names()[n];
            if (name.substr(0, prefix.size()) != prefix) continue;
            name.remove_prefix(prefix.size());
            if (name.find('/') == name.npos && name != "__metadata__" && name != "trained_rows" &&
                name != "reference_energies")
                add(name, contents.items()[n], data, unread);
        }
        require(std::all_of(values.begin(), values.end(), [](float x) { return std::isfinite(x); }),
                "a weight is not a number");
    }

    eform_weights weights(const eform_network& network) const {
        return {network, int32_t(tensors.size()), tensors.data(), values.data()};
    }
};

void read_references(const Json& entry, std::string_view data, double (&energies)[EFORM_ELEMENTS]) {
    const std::vector<Json>& ends = entry["data_offsets"].items();
    require(
        entry["dtype"].string() == "F64" && ends.size() == 2 &&
            ends[1].integer(0, data.size()) - ends[0].integer(0, data.size()) == sizeof energies,
        "its reference energies are not one for each element");
    std::memcpy(energies, &data[ends[0].integer(0, data.size())], sizeof energies);
}

void read(const char* path, eform_model& model) {
    std::string bytes = read_bytes(path);
    uint64_t length;
    std::memcpy(&length, bytes.data(), sizeof length);
    require(length <= std::min<uint64_t>(bytes.size() - 8, MAX_HEADER_BYTES),
            "it is cut short, or is not a model file");
    const Json contents = Json::parse(std::string_view(bytes).substr(8, length));
    const Json header = Json::parse(contents["__metadata__"]["eform"].string());
    const int format = header["format"].integer(1, MAX_COUNT);
    require(format <= NEWEST_FORMAT, "a later release wrote it: upgrade eform");
    if (format >= 3 || header.find("checksum")) verify_checksum(bytes);
    require(format < 3 || header["kind"].string() == "eform",
            "its network is not eform's own, and needs PyTorch");
    require(format < 2 || !header["target"]["scale"].is("null"),
            "it predicts another property than an energy");

    const Json& graph = header["graph"];
    model.description.radius = {int32_t(graph["neighbors"].integer(1, MAX_COUNT)),
                                graph["shell_width"].number(1e-6, MAX_REACH / 2),
                                graph["max_radius"].number(1e-6, MAX_REACH / 2)};
    for (const Json& number : header["elements"].items())
        model.description.knows[number.integer(1, EFORM_ELEMENTS - 1)] = true;
    const eform_network network = read_network(header["network"]);
    const std::string_view data = std::string_view(bytes).substr(8 + length);
    const int members = format < 2 ? 1 : header["members"].integer(1, MAX_MEMBERS);
    const Json* relaxes = header["provenance"].find("relaxes");
    model.description.knows_forces = relaxes && relaxes->is("true");
    if (const Json* entry = contents.find("reference_energies"))
        read_references(*entry, data, model.reference_energies);
    int64_t unread = data.size();
    for (int index = 0; index < members; index++)
        model.add_member(Member(index, contents, data, unread).weights(network));
}

}  // namespace

void read_model_file(const char* path, eform_model& model) {
    try {
        read(path, model);
    } catch (const std::invalid_argument& error) {
        throw std::invalid_argument(std::string("cannot use ") + path + ": " + error.what());
    }
}

}  // namespace eform
