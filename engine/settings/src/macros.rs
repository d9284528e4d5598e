//! The macro that declares a catalogue of settings.

/// Declares a struct with a field for each entry, its `DEFINITIONS`, and `read` to fill it.
///
/// A field is read with its type's `FromValue`, or with the function in `field: Type as function`.
/// Entries under `without_field` are checked and described like the others, but are not stored.
macro_rules! catalogue {
    (
        $(#[$meta:meta])*
        pub struct $name:ident { $($own:ident: $own_type:ty),* }
        entries {$(
            $(#[doc = $doc:literal])+
            $vis:vis $field:ident: $type:ty $(as $parser:ident)? = $entry:expr;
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
                    .checked(|value| catalogue!(@parser $type $(, $parser)?)(value).map(drop)),)*
                $($without_field.documented(concat!($($without_field_doc),+)),)*
            ];

            fn read(view: $crate::layers::LayerView<'_>, $($own: $own_type),*) -> Self {
                let mut definitions = Self::DEFINITIONS.iter();
                let mut next = || definitions.next().expect("each field has a definition");
                Self {
                    $($field: view.read(next(), catalogue!(@parser $type $(, $parser)?)),)*
                    $($own,)*
                }
            }
        }
    };
    (@parser $type:ty) => { <$type as $crate::value::FromValue>::read };
    (@parser $type:ty, $parser:ident) => { $parser };
}

pub(crate) use catalogue;
