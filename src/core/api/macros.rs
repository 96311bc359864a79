//! Declaring requests.

/// Declares structs and implements [`Request`](super::Request) for them.
///
/// A field has its own name in JSON, or the one in brackets after it. A field whose type is another such struct adds that
/// struct's fields. If two have one name, both read it, and the first describes it in the OpenAPI document.
macro_rules! request {
    ($(
        $(#[$doc:meta])*
        pub struct $name:ident $(<$parameter:ident: $bound:ident>)? {
            $($(#[$field_doc:meta])* $field:ident $(($json_name:expr))?: $type:ty,)+
        }
    )+) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug)]
        pub struct $name $(<$parameter: $bound>)? {
            $($(#[$field_doc])* pub $field: $type,)+
        }

        impl $(<$parameter: $bound>)? $crate::api::Request for $name $(<$parameter>)? {
            fn parse(reader: &mut $crate::api::Reader, _: &'static str) -> Self {
                Self { $($field: $crate::api::Request::parse(reader, json_name!($field $($json_name)?)),)+ }
            }

            fn describe(schema: &mut $crate::api::ObjectSchema, _: &'static str) {
                $(<$type as $crate::api::Request>::describe(schema, json_name!($field $($json_name)?));)+
            }

            fn is_absent(&self) -> bool {
                $($crate::api::Request::is_absent(&self.$field))&&+
            }

            fn visit_values(&self, visitor: &mut dyn FnMut(&dyn std::any::Any)) {
                $($crate::api::Request::visit_values(&self.$field, visitor);)+
            }
        }
    )+};
}

macro_rules! json_name {
    ($field:ident) => {
        stringify!($field)
    };
    ($field:ident $name:expr) => {
        $name
    };
}

/// Like `request!`, for the fields that set a record's `options`. After `=>`, each has the value that the API shows.
///
/// It also gives the struct `all()`, from which the API's replies, `apply` and `export` take these fields.
macro_rules! settings {
    (
        $(#[$doc:meta])*
        pub struct $name:ident for $record:ty, where $options:ident starts as $initial:expr;
        $($field:ident: $type:ty => $shown:expr,)+
    ) => {
        request! {
            $(#[$doc])*
            pub struct $name {
                $($field: $type,)+
            }
        }

        impl $name {
            pub fn all() -> Vec<$crate::api::Setting<$record>> {
                vec![$($crate::api::Setting::new::<$type>(
                    stringify!($field),
                    |record: &$record| {
                        let $options = &record.options;
                        serde_json::json!($shown)
                    },
                    || {
                        let $options = &$initial;
                        serde_json::json!($shown)
                    },
                    || {
                        let $options = &$initial;
                        $crate::model::schema_of_value(&$shown)
                    },
                ),)+]
            }
        }
    };
}
