//! The packages, installed outside the checkout.
