//! The macro that declares a catalogue of settings.

/// Declares a struct with a field for each entry, its `DEFINITIONS`, and `read` to fill it.
///
/// `field: Type as Parsed` reads the value as `Parsed` and converts it. Entries under `fieldless`
/// are checked and described like the others, but no field holds them.
macro_rules! catalogue {
    (
        $(#[$meta:meta])*
        pub struct $name:ident { $($own:ident: $own_type:ty),* }
        entries {$(
            $(#[doc = $doc:literal])+
            $vis:vis $field:ident: $type:ty $(as $parsed:ty)? = $entry:expr;
        )*}
        without_field {$(
            $(#[doc = $without_field_doc:literal])+
            _ = $without_field:expr;
        )*}
    ) => {
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq)]
        pub struct $name {
            $($(#[doc = $doc])+ $vis $field: $type,)*
            $(pub(crate) $own: $own_type,)*
        }

        impl $name {
            pub(crate) const DEFINITIONS: &[$crate::Definition] = &[
                $($entry
                    .documented(concat!($($doc),+))
                    .typed::<catalogue!(@first $($parsed,)? $type)>(),)*
                $($without_field.documented(concat!($($without_field_doc),+)),)*
            ];

            fn read(view: $crate::layers::LayerView<'_>, $($own: $own_type),*) -> Self {
                let mut definitions = Self::DEFINITIONS.iter();
                let mut next = || definitions.next().expect("each field has a definition");
                Self {
                    $($field: view.read::<catalogue!(@first $($parsed,)? $type)>(next()).into(),)*
                    $($own,)*
                }
            }
        }
    };
    (@first $first:ty $(, $rest:ty)?) => { $first };
}

pub(crate) use catalogue;
