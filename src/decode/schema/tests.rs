//! Records as other libraries write them, and broken ones.

use base64::prelude::{BASE64_STANDARD, Engine};
use proptest::prelude::*;
use prost_reflect::DynamicMessage;
use prost_reflect::prost::Message as _;
use prost_reflect::prost_types::{DescriptorProto, FileDescriptorProto, MessageOptions};
use serde_json::{Value, json};

use super::*;
use crate::model::{Message, SchemaReference};

pub const CLAIM: &str = r#"{"type":"record","name":"Claim","namespace":"acme","fields":[
    {"name":"msgId","type":"string"}, {"name":"producer","type":"string"},
    {"name":"cents","type":"long"}, {"name":"email","type":["null","string"],"default":"wrong"}]}"#;

pub const ORDER: &str = r#"syntax = "proto3"; package shop;
    import "google/protobuf/timestamp.proto"; import "google/protobuf/any.proto";
    import "google/protobuf/struct.proto"; import "google/type/money.proto";
    import "confluent/meta.proto";
    message Order {
        string order_id = 1 [(confluent.field_meta) = { tags: ["PII"] }];
        int64 cents = 2; bool paid = 3; State state = 4; repeated Line lines = 5;
        map<string, int32> counts = 6; google.protobuf.Timestamp at = 7; optional string note = 8;
        google.protobuf.Any extra = 9; google.protobuf.Struct meta = 10; google.type.Money price = 11;
        Order parent = 12; repeated uint32 sizes = 13;
        message Line { string sku = 1; float share = 2; }
    }
    message Refund { message Reason { string text = 1; } }
    enum State { NEW = 0; DONE = 1; }"#;

pub fn source(schema_type: SchemaType, text: &str) -> SchemaSource {
    SchemaSource { schema_type, text: text.to_owned(), ..SchemaSource::default() }
}

fn known(key: SchemaKey, source: SchemaSource) -> Schemas {
    let mut schemas = Schemas::default();
    schemas.insert(key, Ok(Schema::compile(source.into()).unwrap()));
    schemas
}

/// The schema is registered under id 7.
pub fn seventh(schema_type: SchemaType, text: &str) -> Schemas {
    known(SchemaKey::Id(7), source(schema_type, text))
}

/// Frames a record with schema id 7.
pub fn framed(data: &[u8]) -> Vec<u8> {
    [b"\0\0\0\0\x07", data].concat()
}

/// A record of [`CLAIM`], without a frame. Avro's zigzag encoding writes a small number or length
/// `n` as the byte `2 * n`.
pub fn claim(id: &str, cents: u8) -> Vec<u8> {
    let (length, cents) = ([2 * id.len() as u8], [2 * cents]);
    [&length, id.as_bytes(), b"\x10reviewer", &cents, b"\x02\x0aann@x"].concat()
}

/// A record of [`ORDER`] from Protobuf's own JSON, with its indexes.
pub fn order(json: &Value) -> Vec<u8> {
    let codec = protobuf::Codec::new(&source(SchemaType::Protobuf, ORDER)).unwrap();
    let message = DynamicMessage::deserialize(codec.usual_message().unwrap(), json).unwrap();
    [vec![0], message.encode_to_vec()].concat()
}

fn decoded(schemas: &Schemas, message: &Message) -> Result<Decoded, String> {
    decode(message, "t", schemas).unwrap()
}

fn read(schemas: &Schemas, data: &[u8]) -> Result<String, String> {
    let decoded = decoded(schemas, &Message::new("t", framed(data)))?;
    Ok(String::from_utf8(decoded.message.body().into()).unwrap())
}

/// `data` after `from` has become `to` in its JSON.
fn changed(schemas: &Schemas, data: &[u8], from: &str, to: &str) -> Result<Vec<u8>, String> {
    let (json, body) = (read(schemas, data).unwrap(), framed(data));
    assert!(json.contains(from), "{json}");
    let encoding = decoded(schemas, &Message::new("t", body.clone())).unwrap().encoding;
    let written = encoding.write(&body, &json.replacen(from, to, 1))?;
    Ok(written.strip_prefix(&*framed(b"")).unwrap().to_vec())
}

const EVERY_TYPE: &str = r#"{"type":"record","name":"All","fields":[
    {"name":"flag","type":"boolean"}, {"name":"small","type":"int"},
    {"name":"at","type":{"type":"long","logicalType":"timestamp-millis"}},
    {"name":"share","type":"float"}, {"name":"score","type":"double"}, {"name":"blob","type":"bytes"},
    {"name":"price","type":{"type":"bytes","logicalType":"decimal","precision":6,"scale":2}},
    {"name":"uid","type":{"type":"fixed","name":"Uid","size":16,"logicalType":"uuid"}},
    {"name":"tier","type":{"type":"enum","name":"Tier","symbols":["TIN","GOLD"]}},
    {"name":"tags","type":{"type":"array","items":"string"}},
    {"name":"counts","type":{"type":"map","values":"long"}},
    {"name":"either","type":["int","long","string"]}, {"name":"next","type":["null","All"]}]}"#;

/// A record as fastavro writes it. The caller supplies the hex of `price` and `either`.
fn every_type(price: &str, either: &str) -> Vec<u8> {
    let start = "010580a0abfef962cdcccc3d000000000000f87f02ff";
    let middle = "30313233343536373839616263646566020406c3a922026200020261ffffffffffffffffff0100";
    hex::decode([start, price, middle, either, "00"].concat()).unwrap()
}

const ONE_CENT: &str = "0201";
const LONG_FIVE: &str = "020a";

#[test]
fn every_avro_type_reads_as_plain_json() {
    let json = read(&seventh(SchemaType::Avro, EVERY_TYPE), &every_type("02fb", LONG_FIVE));
    let expected = r#"{"flag":true,"small":-3,"at":1700000000000,"share":0.1,"score":"NaN",
        "blob":"/w==","price":-0.05,"uid":"30313233-3435-3637-3839-616263646566","tier":"GOLD",
        "tags":["é\"","b"],"counts":{"a":-9223372036854775808},"either":5,"next":null}"#;
    assert_eq!(json.unwrap(), expected.replace(['\n', ' '], ""));
}

#[test]
fn a_changed_avro_record_differs_only_in_the_changed_value() {
    let (schemas, data) = (seventh(SchemaType::Avro, EVERY_TYPE), every_type(ONE_CENT, LONG_FIVE));
    for (from, to, expected) in [
        (":0.01", ":1.28", every_type("040080", LONG_FIVE)),
        (":0.01", ":-1.280", every_type("0280", LONG_FIVE)),
        // An int would hold 6 too, but the value stays in its branch.
        (":5,", ":6,", every_type(ONE_CENT, "020c")),
        (":5,", r#":"five","#, every_type(ONE_CENT, "040866697665")),
    ] {
        assert_eq!(changed(&schemas, &data, from, to), Ok(expected), "{to}");
    }
    for (from, to) in
        [("true", "false"), ("GOLD", "TIN"), (r#","b""#, ""), (r#"{"a""#, r#"{"0":1,"a""#)]
    {
        let after = read(&schemas, &changed(&schemas, &data, from, to).unwrap()).unwrap();
        assert_eq!(after, read(&schemas, &data).unwrap().replacen(from, to, 1));
    }
}

#[test]
fn a_change_that_avro_cannot_hold_is_refused_by_field_and_never_by_value() {
    let (schemas, data) = (seventh(SchemaType::Avro, EVERY_TYPE), every_type(ONE_CENT, LONG_FIVE));
    for (from, to, reason) in [
        (":-3", r#":"-3""#, "`small` must be a whole number of 32 bits"),
        (":-3", ":3000000000", "`small` must be a whole number of 32 bits"),
        ("true", "null", "`flag` must be true or false"),
        (r#""flag":true,"#, "", "`flag` cannot be left out"),
        ("small", "tiny", "`tiny` is not among its fields"),
        ("GOLD", "secret", "`tier` must be one of TIN, GOLD"),
        (
            ":0.01",
            ":0.001",
            "`price` must be a number of up to 6 digits, 2 of them after the point",
        ),
        (
            ":0.01",
            ":10000",
            "`price` must be a number of up to 6 digits, 2 of them after the point",
        ),
        (":null", r#":{"flag":1}"#, "`next.flag` must be true or false"),
        (r#","next":null"#, "", "the record would be read just as before"),
    ] {
        let expected = format!("schema 7 cannot hold the change: {reason}");
        assert_eq!(changed(&schemas, &data, from, to), Err(expected));
    }
}

#[test]
fn protobuf_reads_with_declared_names_defaults_and_sorted_maps() {
    let data = order(&json!({
        "orderId": "o1", "cents": "9007199254740993", "lines": [{"sku": "a", "share": 0.1}],
        "counts": {"d": 4, "c": 3, "b": 2, "a": 1}, "at": "2026-03-01T10:00:00Z",
        "extra": {"@type": "type.googleapis.com/shop.Refund.Reason", "text": "late"},
        "meta": {"z": true, "y": null, "x": "1"}, "price": {"units": 3},
    }));
    let expected = r#"{"order_id":"o1","cents":9007199254740993,"paid":false,"state":"NEW",
        "lines":[{"sku":"a","share":0.1}],"counts":{"a":1,"b":2,"c":3,"d":4},"at":"2026-03-01T10:00:00Z",
        "extra":{"@type":"type.googleapis.com/shop.Refund.Reason","text":"late"},
        "meta":{"x":"1","y":null,"z":true},"price":{"currency_code":"","units":3,"nanos":0},"sizes":[]}"#;
    let json = read(&seventh(SchemaType::Protobuf, ORDER), &data);
    assert_eq!(json.unwrap(), expected.replace(['\n', ' '], ""));
}

#[test]
fn a_changed_protobuf_record_keeps_its_other_fields_even_unknown_ones() {
    let schemas = seventh(SchemaType::Protobuf, ORDER);
    let before = json!({"orderId": "o1", "cents": 5, "lines": [{"sku": "a"}, {"sku": "b"}], "counts": {"k": 1}});
    let with_unknown = |json: &Value| [order(json), b"\xf8\x07\x01".to_vec()].concat();
    for (from, to, field, value) in [
        (":5,", ":500,", "cents", json!(500)),
        (":5,", ":null,", "cents", json!(0)),
        ("NEW", "DONE", "state", json!("DONE")),
        (r#""b""#, r#""c""#, "lines", json!([{"sku": "a"}, {"sku": "c"}])),
        (r#"{"sku":"a","share":0.0},"#, "", "lines", json!([{"sku": "b"}])),
        (r#""k":1"#, r#""j":2"#, "counts", json!({"j": 2})),
        ("[]", r#"[],"note":"""#, "note", json!("")),
        ("[]", r#"[],"at":"2026-03-01T10:00:00Z""#, "at", json!("2026-03-01T10:00:00Z")),
    ] {
        let mut after = before.clone();
        after[field] = value;
        let written = changed(&schemas, &with_unknown(&before), from, to);
        assert_eq!(written, Ok(with_unknown(&after)), "{to}");
    }
    for (from, to, reason) in [
        (":5,", r#":"6","#, "`cents` must be a whole number of 64 bits"),
        ("order_id", "orderId", "`orderId` is not among its fields"),
        (r#""b""#, "1", "`lines.sku` must be a string"),
        ("NEW", "OLD", "`state` must be one of NEW, DONE"),
        (r#""paid":false,"#, "", "the record would be read just as before"),
    ] {
        assert!(
            changed(&schemas, &order(&before), from, to).unwrap_err().ends_with(reason),
            "{to}"
        );
    }
}

#[test]
fn a_frame_is_found_in_the_body_or_a_header_by_id_or_guid() {
    let (guid_bytes, data) = (b"\x010123456789abcdef", b"\n\x04late");
    let mut schemas =
        known(SchemaKey::Guid(guid(&guid_bytes[1..])), source(SchemaType::Protobuf, ORDER));
    schemas.insert(SchemaKey::Id(7), Schema::compile(source(SchemaType::Protobuf, ORDER).into()));
    for id in [&framed(b"")[..], guid_bytes] {
        // Two indexes: the first message inside the second.
        let frame = [id, b"\x04\x02\x00"].concat();
        let in_header = Message::new("t", data).with_header("__value_schema_id", frame.clone());
        for message in [Message::new("t", [&frame[..], data].concat()), in_header] {
            let Decoded { message: read, encoding } = decoded(&schemas, &message).unwrap();
            assert_eq!(read.body(), br#"{"text":"late"}"#);
            assert_eq!(decoded_as(&read), Some((SchemaType::Protobuf, "shop.Refund.Reason")));
            let written = encoding.write(message.body(), r#"{"text":"soon"}"#).unwrap();
            assert_eq!(written, [message.body().strip_suffix(b"late").unwrap(), b"soon"].concat());
        }
    }
    assert!(read(&schemas, b"\x02\x12").unwrap_err().contains("names no message of schema 7"));
}

#[test]
fn a_key_with_a_schema_becomes_text_and_a_plain_number_stays() {
    let mut schemas = seventh(SchemaType::Avro, CLAIM);
    schemas
        .insert(SchemaKey::Id(8), Schema::compile(source(SchemaType::Avro, r#""string""#).into()));
    let key_of = |message: Message| decoded(&schemas, &message).unwrap().message.key.unwrap();
    let message = || Message::new("t", framed(&claim("m1", 5)));
    assert_eq!(key_of(message().with_key(b"\0\0\0\0\x08\x04c1")), "c1");
    let in_header = message().with_key(b"\x04c1").with_header("__key_schema_id", b"\0\0\0\0\x08");
    assert_eq!(key_of(in_header), "c1");
    let number = 0x0800_0000_u64.to_be_bytes();
    assert_eq!(key_of(message().with_key(number)), number[..]);
}

#[test]
fn a_topic_s_schema_reads_records_with_or_without_a_frame() {
    let schemas = known(SchemaKey::Topic("t".into()), source(SchemaType::Avro, CLAIM));
    // With an empty id, the bare record begins as a frame does.
    for (body, id) in [(claim("m1", 5), "m1"), (framed(&claim("m1", 5)), "m1"), (claim("", 5), "")]
    {
        let read = decoded(&schemas, &Message::new("t", body)).unwrap().message;
        assert_eq!(serde_json::from_slice::<Value>(read.body()).unwrap()["msgId"], id);
    }
    assert!(decode(&Message::new("u", claim("m1", 5)), "u", &schemas).is_none());
}

#[test]
fn references_and_a_union_of_types_at_the_top() {
    let reference =
        |name: &str, text: &str| SchemaReference { name: name.into(), text: text.into() };
    let paid = r#"{"type":"record","name":"Paid","namespace":"acme","fields":[{"name":"of","type":"Claim"}]}"#;
    let references = vec![reference("acme.Claim", CLAIM), reference("acme.Paid", paid)];
    let union = source(SchemaType::Avro, r#"["acme.Claim","acme.Paid"]"#);
    let schemas = known(SchemaKey::Id(7), SchemaSource { references, ..union });
    for (branch, name, start) in [(0, "acme.Claim", r#"{"msgId""#), (2, "acme.Paid", r#"{"of":{"#)]
    {
        let message = Message::new("t", framed(&[vec![branch], claim("m1", 5)].concat()));
        let read = decoded(&schemas, &message).unwrap().message;
        assert_eq!(decoded_as(&read), Some((SchemaType::Avro, name)));
        assert!(read.body().starts_with(start.as_bytes()));
    }
}

#[test]
fn a_bare_value_becomes_an_object_and_goes_back_bare() {
    let text = seventh(SchemaType::Avro, r#""string""#);
    assert_eq!(read(&text, b"\x04hi").unwrap(), r#"{"value":"hi"}"#);
    assert_eq!(changed(&text, b"\x04hi", "hi", "bye").unwrap(), b"\x06bye");
    assert!(changed(&text, b"\x04hi", "value", "other").is_err());
    assert_eq!(
        read(&seventh(SchemaType::Avro, r#""bytes""#), b"hi").unwrap(),
        r#"{"value":"aGk="}"#
    );
}

#[test]
fn a_json_schema_and_its_references_refuse_what_they_forbid() {
    let cents = SchemaReference { name: "cents.json".into(), text: r#"{"type":"integer"}"#.into() };
    for id in ["", r#""$id":"https://acme.invalid/schemas/claim.json","#] {
        let text =
            format!(r#"{{{id}"properties":{{"n":{{"$ref":"cents.json"}}}},"required":["n"]}}"#);
        let source =
            SchemaSource { references: vec![cents.clone()], ..source(SchemaType::Json, &text) };
        let (schemas, data) = (known(SchemaKey::Id(7), source), br#"{"n": 5}"#);
        assert_eq!(changed(&schemas, data, "5", "6").unwrap(), br#"{"n": 6}"#);
        assert!(
            changed(&schemas, data, "5", "true")
                .unwrap_err()
                .ends_with("`n` breaks the rule `type`")
        );
        assert!(changed(&schemas, data, "n", "m").unwrap_err().ends_with("the rule `required`"));
        assert!(changed(&schemas, br#"{"n": 0.5}"#, "0.5", "true").is_ok(), "it was never valid");
    }
}

#[test]
fn a_damaged_record_cannot_be_read() {
    let damaged = |schemas: &Schemas, message: &Message, emptied| {
        decoded(schemas, message).unwrap().encoding.damage(message.body(), emptied).unwrap()
    };
    let (claims, orders) = (seventh(SchemaType::Avro, CLAIM), seventh(SchemaType::Protobuf, ORDER));
    let descriptor =
        protobuf::Codec::new(&source(SchemaType::Protobuf, ORDER)).unwrap().usual_message();
    for emptied in [false, true] {
        let body = damaged(&claims, &Message::new("t", framed(&claim("m1", 5))), emptied);
        assert!(decoded(&claims, &Message::new("t", body)).err().unwrap().contains("cut short"));
        // Cutting the first record at two thirds lands between two fields. The second record is
        // empty.
        for json in [json!({"cents": 1, "paid": true, "state": "DONE"}), json!({})] {
            let message = Message::new("t", &order(&json)[1..])
                .with_header("__value_schema_id", framed(&[0]));
            let body = damaged(&orders, &message, emptied);
            assert!(DynamicMessage::decode(descriptor.clone().unwrap(), &*body).is_err());
        }
    }
    assert_eq!(damaged(&orders, &Message::new("t", framed(&order(&json!({})))), true), framed(b""));
}

/// Each level is one length-delimited field, inside the same field of the level above.
fn nested(levels: usize, wrap: impl Fn(&[u8]) -> Vec<u8>) -> Vec<u8> {
    [vec![0], (0..levels).fold(Vec::new(), |inner, _| wrap(&inner))].concat()
}

fn field(number: u32, content: &[u8]) -> Vec<u8> {
    let mut field = Vec::new();
    prost_reflect::prost::encoding::bytes::encode(number, &content.to_vec(), &mut field);
    field
}

#[test]
fn hostile_records_are_refused() {
    let huge = b"\xfe\xff\xff\xff\xff\xff\xff\xff\x7f";
    let endless = r#"{"type":"record","name":"R","fields":[{"name":"r","type":"R"}]}"#;
    let list = r#"{"type":"record","name":"R","fields":[{"name":"r","type":["null","R"]}]}"#;
    // Each of thirty types holds the one before it twice, and none takes a byte.
    let doubling =
        (1..30).fold(r#"{"type":"record","name":"T0","fields":[]}"#.to_owned(), |inner, n| {
            let fields =
                format!(r#"[{{"name":"a","type":{inner}}},{{"name":"b","type":"T{}"}}]"#, n - 1);
            format!(r#"{{"type":"record","name":"T{n}","fields":{fields}}}"#)
        });
    for (schema, data, reason) in [
        (r#"{"type":"array","items":"null"}"#, &huge[..], "far more data"),
        (r#"{"type":"map","values":"null"}"#, huge, "cut short"),
        (r#""string""#, huge, "cut short"),
        (r#""string""#, b"\x01", "negative"),
        (r#""long""#, &[0xff; 11], "cut short"),
        (r#""long""#, b"\0\0", "left over"),
        (r#"{"type":"fixed","name":"F","size":9000000000000000000}"#, b"x", "cut short"),
        (endless, b"", "nested"),
        (list, &vec![2; 100_000], "nested"),
        (&doubling, b"", "far more data"),
    ] {
        let refusal = read(&seventh(SchemaType::Avro, schema), data).unwrap_err();
        assert!(refusal.contains(reason), "{schema}: {refusal}");
    }
    let any = |inner: &[u8]| field(9, &[field(1, b"/shop.Order"), field(2, inner)].concat());
    let in_struct = (0..200).fold(Vec::new(), |inner, _| field(1, &field(2, &field(5, &inner))));
    let orders = seventh(SchemaType::Protobuf, ORDER);
    for (data, reason) in [
        (nested(2000, |inner| field(12, inner)), "nested"),
        (nested(2000, any), "nested"),
        (nested(1, |_| field(10, &in_struct)), "nested"),
        (nested(1, |_| field(13, &vec![1; 600_000])), "500,000 values"),
        (nested(1, |_| [0xfb, 7].repeat(50_000)), "nested"),
        (nested(1, |_| b"\x08\x01".to_vec()), "declared type"),
        ([b"\0\n", &huge[..]].concat(), "cut short"),
        (huge.to_vec(), "names no message"),
    ] {
        let refusal = read(&orders, &data).unwrap_err();
        assert!(refusal.contains(reason), "{reason}: {refusal}");
    }
    let group = "message M { optional group G = 1 { repeated int32 n = 2; } }";
    let in_group = |count| [b"\0\x0b", &*field(2, &vec![1; count]), b"\x0c"].concat();
    let groups = seventh(SchemaType::Protobuf, group);
    assert_eq!(read(&groups, &in_group(2)).unwrap(), r#"{"g":{"n":[1,1]}}"#);
    assert!(read(&groups, &in_group(600_000)).unwrap_err().contains("500,000 values"));
}

#[test]
fn hostile_schemas_are_refused() {
    let arrays =
        |depth| r#"{"type":"array","items":"#.repeat(depth) + r#""int""# + &"}".repeat(depth);
    assert!(Schema::compile(source(SchemaType::Avro, &arrays(120)).into()).is_ok());
    let options = Some(MessageOptions { map_entry: Some(true), ..MessageOptions::default() });
    let entry = DescriptorProto { name: Some("E".into()), options, ..DescriptorProto::default() };
    let file = FileDescriptorProto { message_type: vec![entry], ..FileDescriptorProto::default() };
    let map_without_a_key = BASE64_STANDARD.encode(file.encode_to_vec());
    let own_import = r#"syntax = "proto3"; import "faultdeck-schema.proto";"#;
    for (schema_type, text) in [
        (SchemaType::Avro, arrays(100_000)),
        (SchemaType::Avro, r#"["null",["int"]]"#.to_owned()),
        (SchemaType::Avro, r#""acme.Unknown""#.to_owned()),
        (SchemaType::Protobuf, "message M {".repeat(100_000)),
        (SchemaType::Protobuf, format!("package a{};", ".a".repeat(100_000))),
        (SchemaType::Protobuf, map_without_a_key),
        (SchemaType::Protobuf, own_import.to_owned()),
        (SchemaType::Protobuf, r#"import "Cargo.toml";"#.to_owned()),
    ] {
        assert!(Schema::compile(source(schema_type, &text).into()).is_err(), "{text:.40}");
    }
}

#[test]
fn deep_options_and_the_longest_chain_of_imports_compile() {
    let text = format!("option (o) = {{{}{}}};", "a:{".repeat(50_000), "}".repeat(50_000));
    assert!(Schema::compile(source(SchemaType::Protobuf, &text).into()).is_ok());
    let link = |n| SchemaReference {
        name: format!("{n}.proto"),
        text: if n == MAX_REFERENCES { " ".into() } else { format!("import '{}.proto';", n + 1) },
    };
    let references = (1..=MAX_REFERENCES).map(link).collect();
    let chain = SchemaSource { references, ..source(SchemaType::Protobuf, "import '1.proto';") };
    assert_eq!(Schema::compile(chain.into()).err(), None);
}

#[test]
fn a_json_schema_that_would_take_for_ever_lets_records_be_read_but_not_changed() {
    let chain = |length: usize, width: usize| {
        let next = |n| vec![json!({"$ref": format!("#/$defs/{n}")}); width];
        let mut links: serde_json::Map<_, _> =
            (0..length).map(|n| (n.to_string(), json!({"anyOf": next(n + 1)}))).collect();
        links.insert(length.to_string(), json!({"properties": {"n": {"$ref": "#"}}}));
        json!({"$ref": "#/$defs/0", "$defs": links}).to_string()
    };
    for text in [r##"{"$ref":"#"}"##.to_owned(), chain(5000, 1), chain(7, 50)] {
        let refusal = changed(&seventh(SchemaType::Json, &text), br#"{"n":1}"#, "1", "2");
        assert!(refusal.unwrap_err().contains("go round in a circle, or are too many"));
    }
    let deepest = seventh(SchemaType::Json, &chain(7, 1));
    let record = |depth| format!("{}1{}", r#"{"n":"#.repeat(depth), "}".repeat(depth));
    assert!(changed(&deepest, record(5).as_bytes(), "1", "2").is_ok());
    assert!(
        changed(&deepest, record(100).as_bytes(), "1", "2").unwrap_err().contains("too deeply")
    );
}

#[test]
fn an_avro_schema_that_only_a_strict_parser_would_refuse_reads() {
    let money = r#"{"type":"fixed","name":"Money","namespace":"my-db.public","size":1}"#;
    let text = format!(
        r#"{{"type":"record","name":"my-db.public.Row","fields":[
            {{"name":"a b","type":"Later","default":7}}, {{"name":"old","type":{money}}},
            {{"name":"new","type":{{"type":"Money"}}}},
            {{"name":"c","type":{{"type":"enum","name":"Later","symbols":["x-y"]}}}},
            {{"name":"d","type":{{"type":"bytes","logicalType":"decimal","precision":1,"scale":2}}}}]}}"#
    );
    let references = vec![SchemaReference { name: "Money".into(), text: money.into() }];
    let schemas =
        known(SchemaKey::Id(7), SchemaSource { references, ..source(SchemaType::Avro, &text) });
    let expected = r#"{"a b":"x-y","old":"AQ==","new":"Ag==","c":"x-y","d":"Aw=="}"#;
    assert_eq!(read(&schemas, b"\0\x01\x02\0\x02\x03").unwrap(), expected);
}

#[test]
fn json_whose_schema_is_named_in_a_header_is_held_to_it_and_is_readable_without_it() {
    let message = Message::new("t", r#"{"n":1}"#).with_header("__value_schema_id", framed(b""));
    let schemas = seventh(SchemaType::Json, r#"{"required":["n"]}"#);
    assert!(decoded(&schemas, &message).unwrap().encoding.write(message.body(), "{}").is_err());
    let mut schemas = Schemas::default();
    schemas.insert(SchemaKey::Id(7), Err("it is down".into()));
    assert!(decode(&message, "t", &schemas).is_none());
}

proptest! {
    #![proptest_config(crate::testing::seeded(64))]
    #[test]
    fn a_record_with_any_byte_changed_is_valid_json_or_refused(
        changes in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 20),
    ) {
        static SAMPLES: std::sync::LazyLock<[(Schemas, Vec<u8>); 2]> = std::sync::LazyLock::new(|| {
            let json = json!({"lines": [{"sku": "a"}], "counts": {"k": 1}, "meta": {"x": [1]}, "sizes": [3]});
            [
                (seventh(SchemaType::Avro, EVERY_TYPE), every_type(ONE_CENT, LONG_FIVE)),
                (seventh(SchemaType::Protobuf, ORDER), order(&json)),
            ]
        });
        for ((schemas, data), (place, byte)) in SAMPLES.iter().cycle().zip(changes) {
            let mut data = data.clone();
            *place.get_mut(&mut data) = byte;
            if let Ok(json) = read(schemas, &data) {
                prop_assert!(serde_json::from_str::<Value>(&json).is_ok(), "{}", json);
            }
        }
    }
}
