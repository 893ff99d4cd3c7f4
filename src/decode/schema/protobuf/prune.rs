//! Strips a Protobuf file down to what affects a record's encoding, before it is compiled.
//!
//! This guards against hostile schemas. The library assumes that descriptors come from `protoc`: it
//! follows options to any depth, copies a name into everything nested under it, and panics on a map
//! without a key.

use prost_reflect::prost_types::field_descriptor_proto::{Label, Type};
use prost_reflect::prost_types::{
    DescriptorProto, EnumDescriptorProto, EnumOptions, FileDescriptorProto, MessageOptions,
};

/// The longest full name of a package or a message.
const MAX_SCOPE_BYTES: usize = 500;

/// Extensions become unknown fields, which are kept when a record is changed.
pub fn prune(file: &mut FileDescriptorProto) -> Result<(), String> {
    (file.options, file.source_code_info) = (None, None);
    file.service.clear();
    file.extension.clear();
    let scope = scope_of(0, file.package())?;
    file.enum_type.iter_mut().for_each(prune_enum);
    file.message_type.iter_mut().try_for_each(|message| prune_message(message, scope))
}

fn scope_of(around: usize, name: &str) -> Result<usize, String> {
    Some(around + name.len() + 1)
        .filter(|length| *length <= MAX_SCOPE_BYTES)
        .ok_or_else(|| format!("a full name is longer than {MAX_SCOPE_BYTES} bytes"))
}

fn prune_message(message: &mut DescriptorProto, around: usize) -> Result<(), String> {
    let scope = scope_of(around, message.name())?;
    let is_map_entry = message.options.as_ref().is_some_and(MessageOptions::map_entry);
    if is_map_entry && !has_key_and_value(message) {
        return Err(format!("the map `{}` lacks a sound key and value", message.name()));
    }
    message.options =
        is_map_entry.then(|| MessageOptions { map_entry: Some(true), ..MessageOptions::default() });
    message.extension.clear();
    message.extension_range.clear();
    // Even `packed` can go, because every reader accepts both packed and unpacked lists.
    message.field.iter_mut().for_each(|field| field.options = None);
    message.oneof_decl.iter_mut().for_each(|oneof| oneof.options = None);
    message.enum_type.iter_mut().for_each(prune_enum);
    message.nested_type.iter_mut().try_for_each(|nested| prune_message(nested, scope))
}

fn prune_enum(of: &mut EnumDescriptorProto) {
    of.options = Some(EnumOptions { allow_alias: Some(true), ..EnumOptions::default() });
    of.value.iter_mut().for_each(|value| value.options = None);
}

fn has_key_and_value(entry: &DescriptorProto) -> bool {
    let [key, value] = &entry.field[..] else { return false };
    (key.number(), value.number()) == (1, 2)
        && [key, value].iter().all(|field| field.label() != Label::Repeated)
        && key.type_name().is_empty()
        && !matches!(
            key.r#type(),
            Type::Double | Type::Float | Type::Bytes | Type::Message | Type::Group | Type::Enum
        )
}
