include:
  - .install
  - .service
  - .modules
